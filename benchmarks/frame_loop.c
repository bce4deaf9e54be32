/* An STFT as a C programmer would write it: window and transform, frame by frame, on OpenMP's
   threads. With -DIPP it uses Intel's IPP, and otherwise FFTW. Given filters, it makes log-mels. */
#include <math.h>
#include <omp.h>
#include <string.h>

#ifdef IPP
#include <ipp.h>
static IppsDFTSpec_R_32f *plan;
static int work_bytes;

void prepare(int n)
{
    int plan_bytes, first_bytes;
    ippsDFTGetSize_R_32f(n, IPP_FFT_NODIV_BY_ANY, ippAlgHintNone, &plan_bytes, &first_bytes, &work_bytes);
    plan = (IppsDFTSpec_R_32f *)ippsMalloc_8u(plan_bytes);
    ippsDFTInit_R_32f(n, IPP_FFT_NODIV_BY_ANY, ippAlgHintNone, plan, ippsMalloc_8u(first_bytes));
}
#define TRANSFORM(from, to, work) ippsDFTFwd_RToCCS_32f(from, to, plan, work)
#else
#include <fftw3.h>
static fftwf_plan plan;
static const int work_bytes = 0;

void prepare(int n)
{
    plan = fftwf_plan_dft_r2c_1d(n, fftwf_alloc_real(n), fftwf_alloc_complex(n), FFTW_PATIENT);
}
#define TRANSFORM(from, to, work) fftwf_execute_dft_r2c(plan, from, (fftwf_complex *)to)
#endif

/* `bands` has each filter's first bin and its end. The signals are padded by reflection. */
void run(const float *x, const float *window, float *out, long clips, long length, int n, int hop,
         const float *filters, const int *bands, int mels, int threads)
{
    const long frames = 1 + length / hop, bins = n / 2 + 1;
#pragma omp parallel num_threads(threads)
    {
        _Alignas(64) float frame[n], spectrum[2 * bins], power[bins];
        _Alignas(64) unsigned char work[work_bytes + 1];
#pragma omp for
        for (long number = 0; number < clips * frames; number++) {
            const float *signal = x + number / frames * length;
            const long start = number % frames * hop - n / 2;
            if (start >= 0 && start + n <= length)
                for (int j = 0; j < n; j++)
                    frame[j] = signal[start + j] * window[j];
            else
                for (int j = 0; j < n; j++) {
                    const long at = start + j < 0 ? -start - j : start + j;
                    frame[j] = signal[at < length ? at : 2 * length - 2 - at] * window[j];
                }
            if (!mels) {
#ifdef IPP
                TRANSFORM(frame, out + number * 2 * bins, work);
#else /* Its plan is for aligned arrays. */
                TRANSFORM(frame, spectrum, work);
                memcpy(out + number * 2 * bins, spectrum, sizeof spectrum);
#endif
                continue;
            }
            TRANSFORM(frame, spectrum, work);
            for (int k = 0; k < bins; k++)
                power[k] = spectrum[2 * k] * spectrum[2 * k] + spectrum[2 * k + 1] * spectrum[2 * k + 1];
            float *row = out + number * mels;
            for (int mel = 0; mel < mels; mel++) {
                float sum = 0;
                for (int k = bands[2 * mel]; k < bands[2 * mel + 1]; k++)
                    sum += filters[mel * bins + k] * power[k];
                row[mel] = sum;
            }
            for (int mel = 0; mel < mels; mel++)
                row[mel] = logf(fmaxf(row[mel], 1e-10f));
        }
    }
}
