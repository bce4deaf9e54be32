"""An emulator of NVIDIA's sm_80 and sm_90, which runs the PTX that Triton compiles.

It is a stand-in `libcuda.so.1`, so Triton's own compiler, driver and launcher run as on a GPU.

| File | Job |
|---|---|
| `ptx.py` | Parses PTX into straight-line statements |
| `instructions.py` | Lists the instructions that are known, and decodes their modifiers |
| `loader.py` | Turns the statements into the tables that the C code runs |
| `library.py` | Builds the C code and loads it |
| `gpu.py` | Points Triton at the library, and gives dynops two GPUs whose tensors are the host's |
| `c/` | The driver's calls, the scheduler, memory with its checks, and the instructions |

A launch fails with a message at a misaligned access, at one outside the call's operands, at a write
to an input, at a read of shared memory that nothing wrote, at a race, and at a deadlock. A kernel
with an unknown instruction does not load. It shows nothing about ptxas, time, streams or graphs.
"""
