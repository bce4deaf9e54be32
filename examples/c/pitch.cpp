// The loudest frequency in each frame of a rising tone, in C++.
//
//     dynops cc pitch.cpp -o pitch && ./pitch
#include <cmath>
#include <complex>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/acl_stft.h"

constexpr int64_t kRate = 16000, kFft = 400, kFrames = 4, kBins = kFft / 2 + 1;

void check(int status)
{
    if (status != ACL_SUCCESS) throw std::runtime_error(aclGetRecentErrMsg());
}

using Memory = std::unique_ptr<void, decltype(&aclrtFree)>;
using Tensor = std::unique_ptr<aclTensor, decltype(&aclDestroyTensor)>;

Memory allocate(size_t size)
{
    void *pointer;
    check(aclrtMalloc(&pointer, size, ACL_MEM_MALLOC_HUGE_FIRST));
    return {pointer, aclrtFree};
}

Tensor view(const Memory &memory, aclDataType type, std::vector<int64_t> shape)
{
    return {aclCreateTensor(shape.data(), shape.size(), type, nullptr, 0, ACL_FORMAT_ND,
                            shape.data(), shape.size(), memory.get()),
            aclDestroyTensor};
}

std::vector<std::complex<float>> transform(const std::vector<float> &signal)
{
    std::vector<std::complex<float>> spectra(kBins * kFrames);
    const size_t in_bytes = signal.size() * sizeof signal[0];
    const size_t out_bytes = spectra.size() * sizeof spectra[0];
    Memory in = allocate(in_bytes), out = allocate(out_bytes);
    Tensor self = view(in, ACL_FLOAT, {kFft * kFrames});
    Tensor result = view(out, ACL_COMPLEX64, {kBins, kFrames});
    check(aclrtMemcpy(in.get(), in_bytes, signal.data(), in_bytes, ACL_MEMCPY_HOST_TO_DEVICE));

    uint64_t size;
    aclOpExecutor *executor;
    check(aclStftGetWorkspaceSize(self.get(), /*window=*/nullptr, result.get(), kFft, /*hop=*/kFft,
                                  kFft, /*normalized=*/false, /*onesided=*/true,
                                  /*returnComplex=*/true, &size, &executor));
    Memory workspace = allocate(size);
    check(aclStft(workspace.get(), size, executor, /*the default stream*/ nullptr));
    check(aclrtSynchronizeStream(nullptr));
    check(aclrtMemcpy(spectra.data(), out_bytes, out.get(), out_bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    return spectra;
}

int main()
{
    std::vector<float> signal(kFft * kFrames);
    for (size_t i = 0; i < signal.size(); i++)
        signal[i] = std::sin(2 * M_PI * 440 * (1 + i / kFft) * i / kRate);

    check(aclInit(nullptr));
    const auto spectra = transform(signal);
    check(aclFinalize());

    for (int64_t frame = 0; frame < kFrames; frame++) {
        auto level = [&](int64_t bin) { return std::abs(spectra[bin * kFrames + frame]); };
        int64_t loudest = 0;
        for (int64_t bin = 1; bin < kBins; bin++) loudest = level(bin) > level(loudest) ? bin : loudest;
        std::cout << loudest * kRate / kFft << " Hz\n";
    }
}
