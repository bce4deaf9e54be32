from tests.support import python


def test_peaks_are_measured_in_the_bounds_checked_build():
    code = """
        from dynops.kit.perf import peaks
        from dynops.runtime.cpu.program import CPU
        peaks.STEPS = 1000
        peaks.copying(1 << 16, CPU)()
        print(peaks.fma_peak("float32"))
    """
    assert float(python(code, DYNOPS_CHECK_BOUNDS=1).stdout) > 0
