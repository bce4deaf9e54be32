/* Starts Python, and passes each call to dynops.bindings.acl.dispatch.
 *
 * libpython is opened at run time, not linked. So a Python that is gone is an error from aclInit,
 * and a process that is Python already keeps its own interpreter.
 */
#include <Python.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "acl/acl.h"
#include "installation.h" /* PYTHON_LIBRARY, PYTHON_EXECUTABLE and PACKAGE_PARENT */

#define MESSAGE_BYTES 4096

#define PYTHON_FUNCTIONS(X)                                                                       \
    X(Py_IsInitialized) X(PyPreConfig_InitIsolatedConfig) X(Py_PreInitialize)                     \
    X(PyConfig_InitIsolatedConfig) X(PyConfig_SetBytesString) X(PyConfig_Clear)                   \
    X(Py_InitializeFromConfig) X(PyStatus_Exception) X(PyEval_SaveThread) X(PyGILState_Ensure)    \
    X(PyGILState_Release) X(PySys_GetObject) X(PyObject_CallMethod) X(PyImport_ImportModule)      \
    X(PyObject_GetAttrString) X(PyObject_CallFunction) X(PyLong_AsLong) X(Py_DecRef)              \
    X(PyErr_Fetch) X(PyErr_NormalizeException) X(PyErr_Clear) X(PyObject_Repr) X(PyUnicode_AsUTF8)

#define DECLARE(name) __typeof__(name) *name;
static struct { PYTHON_FUNCTIONS(DECLARE) } py;

static _Thread_local char message[MESSAGE_BYTES];
static _Atomic(PyObject *) dispatch;
static pid_t embedder; /* the process in which we started Python; 0 if it was there already */

static pthread_once_t started = PTHREAD_ONCE_INIT;
static char why_not_started[MESSAGE_BYTES / 2];

static void note_failure(const char *what, const char *why)
{
    snprintf(why_not_started, sizeof why_not_started, "%s (%s)", what, why ? why : "no reason given");
}

/* Takes Python's exception. Needs the GIL. */
static void describe_exception(char *text, size_t size, const char *prefix)
{
    PyObject *type, *value, *trace;
    py.PyErr_Fetch(&type, &value, &trace);
    py.PyErr_NormalizeException(&type, &value, &trace);
    PyObject *shown = value ? py.PyObject_Repr(value) : NULL;
    const char *reason = shown ? py.PyUnicode_AsUTF8(shown) : NULL;
    snprintf(text, size, "%s: %s", prefix, reason ? reason : "an unknown error");
    py.PyErr_Clear();
    PyObject *held[] = {type, value, trace, shown};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) py.Py_DecRef(held[i]);
}

static bool find_python(void)
{
    /* Global, because extension modules look for Python's symbols there. */
    bool is_there = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    void *library = is_there ? RTLD_DEFAULT : dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    bool is_whole = is_there || library;
#define FIND(name) is_whole = is_whole && (py.name = (__typeof__(py.name))dlsym(library, #name));
    PYTHON_FUNCTIONS(FIND)
    if (!is_whole) note_failure("libpython cannot be loaded", dlerror());
    return is_whole;
}

/* Isolated: it ignores PYTHON* variables, and leaves signals, the locale and stdio alone. */
static bool start_interpreter(void)
{
    if (access(PYTHON_EXECUTABLE, X_OK)) {
        note_failure("the Python that it was built for is gone", PYTHON_EXECUTABLE);
        return false;
    }
    PyPreConfig early;
    py.PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    PyStatus status = py.Py_PreInitialize(&early);

    PyConfig config;
    py.PyConfig_InitIsolatedConfig(&config);
    config.isolated = 0; /* which would hide packages installed with --user */
    config.user_site_directory = 1;
    if (!py.PyStatus_Exception(status)) /* from the executable it finds the virtual environment */
        status = py.PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
    if (!py.PyStatus_Exception(status)) status = py.Py_InitializeFromConfig(&config);
    py.PyConfig_Clear(&config);
    if (py.PyStatus_Exception(status)) {
        note_failure("Python fails to start", status.err_msg);
        return false;
    }
    py.Py_DecRef(py.PyObject_CallMethod(py.PySys_GetObject("path"), "append", "s", PACKAGE_PARENT));
    py.PyErr_Clear();
    py.PyEval_SaveThread();
    embedder = getpid();
    return true;
}

static void stop_pending_work(void) { dynopsCall("exit", NULL, NULL, 0); }

static void start(void)
{
    if (!find_python() || !(py.Py_IsInitialized() || start_interpreter())) return;
    PyGILState_STATE gil = py.PyGILState_Ensure();
    PyObject *module = py.PyImport_ImportModule("dynops.bindings.acl.dispatch");
    dispatch = module ? py.PyObject_GetAttrString(module, "dispatch") : NULL;
    if (!dispatch)
        describe_exception(why_not_started, sizeof why_not_started, "dynops cannot be imported");
    py.PyGILState_Release(gil);
    if (embedder && dispatch) atexit(stop_pending_work);
}

static int refuse(int status, const char *function, const char *reason)
{
    snprintf(message, sizeof message, "%s: %s", function, reason);
    return status;
}

int dynopsCall(const char *function, const char *source, const int64_t *words, int count)
{
    if (!dispatch) return refuse(DYNOPS_ERR_NOT_INITIALIZED, function, "call aclInit first.");
    if (embedder ? embedder != getpid() : !py.Py_IsInitialized())
        return refuse(DYNOPS_ERR_NO_PYTHON, function,
                      embedder ? "this process was forked after aclInit. Fork before it."
                               : "Python has shut down.");

    PyGILState_STATE gil = py.PyGILState_Ensure();
    PyObject *result = py.PyObject_CallFunction(
        dispatch, "syKiKi", function, source, (unsigned long long)(uintptr_t)words, count,
        (unsigned long long)(uintptr_t)message, MESSAGE_BYTES);
    int status = result ? (int)py.PyLong_AsLong(result) : DYNOPS_ERR_KERNEL;
    if (!result) describe_exception(message, sizeof message, function);
    py.Py_DecRef(result);
    py.PyGILState_Release(gil);
    return status;
}

aclError aclInit(const char *configPath)
{
    (void)configPath;
    pthread_once(&started, start);
    if (dispatch) return dynopsCall("aclInit", NULL, NULL, 0);
    snprintf(message, sizeof message, "aclInit: %s. Build the program again with dynops cc.",
             why_not_started);
    fprintf(stderr, "dynops: %s\n", message);
    return DYNOPS_ERR_NO_PYTHON;
}

const char *aclGetRecentErrMsg(void) { return message; }
