/* Shared by the C test programs. Each prints only what went wrong, and exits with how much did. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

static _Atomic int failures;

#define HOLDS(condition) \
    ((condition) ? 0 : (printf("line %d: %s\n", __LINE__, #condition), failures++))
#define GIVES(status, words, call) expect(status, words, call, __LINE__)
#define OK(call) GIVES(ACL_SUCCESS, "", call)

static inline void expect(int wanted, const char *words, int status, int line)
{
    if (status == wanted && strstr(aclGetRecentErrMsg(), words)) return;
    printf("line %d: status %d, message \"%s\"\n", line, status, aclGetRecentErrMsg());
    failures++;
}

static inline void *device(size_t size, const void *contents)
{
    void *pointer;
    OK(aclrtMalloc(&pointer, size, ACL_MEM_MALLOC_HUGE_FIRST));
    if (contents) OK(aclrtMemcpy(pointer, size, contents, size, ACL_MEMCPY_HOST_TO_DEVICE));
    return pointer;
}

#define AXES(...) (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / 8
#define VIEW(data, type, strides, offset, ...) \
    aclCreateTensor(AXES(__VA_ARGS__), type, strides, offset, ACL_FORMAT_ND, NULL, 0, data)
#define TENSOR(data, type, ...) \
    aclCreateTensor(AXES(__VA_ARGS__), type, NULL, 0, ACL_FORMAT_ND, AXES(__VA_ARGS__), data)
#define SCALAR(data) aclCreateTensor(NULL, 0, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, NULL, 0, data)
