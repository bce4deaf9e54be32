"""The decompositions under PyTorch's compiler and transforms.

Their derivatives are operators that last for one process, which no saved graph may depend on.
"""

import pytest
import torch
from torch.testing import assert_close

import dynops
from tests.bindings.torch.test_modes import Calling, gradient, loss_of
from tests.support import python, random

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
slow = pytest.mark.slow


def matrices(count, dtype="float32"):
    return torch.from_numpy(random((count, 3, 3), dtype))


def through_all(linalg, a):
    """A result that passes through each operator, and that no choice of signs changes."""
    values, vectors = linalg.eigh(a + a.mT, "U")
    u, _, vh = linalg.svd(a)
    r = linalg.qr(a, mode="r") if linalg is dynops else linalg.qr(a, mode="r").R
    numbers = linalg.eigvalsh(a + a.mT) + linalg.svdvals(a) + values
    exponential = (dynops.expm if linalg is dynops else linalg.matrix_exp)(a / 4)
    solution = linalg.lstsq(a + 9 * torch.eye(3), a[..., :1]).solution
    return vectors**2 + u @ vh + r.detach() ** 2 + numbers[..., None] + exponential + solution


@slow
def test_compiled_whole_with_vmap_and_backward():
    torch.compiler.reset()
    mapped = torch.vmap(lambda a: through_all(dynops, a))
    compiled, a = torch.compile(mapped, fullgraph=True, backend="aot_eager"), matrices(5)
    assert_close(compiled(a), through_all(torch.linalg, a), rtol=0, atol=1e-4)
    assert_close(gradient(compiled, a), gradient(mapped, a))


@slow
def test_both_jacobians_and_the_hessian():
    def polar(linalg):
        return lambda a: torch.matmul(*linalg.svd(a)[::2])

    a, func = matrices(1, "float64")[0, :2, :2], torch.func
    for derivative in (func.jacfwd, func.jacrev, lambda f: func.hessian(loss_of(f))):
        assert_close(derivative(polar(dynops))(a), derivative(polar(torch.linalg))(a))


def test_lazy_conjugates():
    a = matrices(2, "complex64")[..., :1]
    assert_close(dynops.qr(a.conj()), dynops.qr(a.conj().resolve_conj()), rtol=0, atol=0)
    q = dynops.qr(a.requires_grad_()).Q
    lazy, plain = (
        torch.autograd.grad(q, a, x, retain_graph=True) for x in (a.conj(), a.conj().resolve_conj())
    )
    assert_close(lazy, plain, rtol=0, atol=0)


@slow
def test_compiled_forward_mode_as_the_first_call():
    done = python("""
        import torch, dynops
        def tangent(a):
            return torch.func.jvp(dynops.svdvals, (a,), (a,))[1]
        found = torch.compile(tangent, backend="aot_eager")(torch.tensor([[3.0], [4]]))
        print(found.round().item())
    """)
    assert done.stdout == "5.0\n"


TRAINING = """
    import torch, dynops.nn

    a = torch.tensor([[[3.0, 0, 0], [0, -1, 0], [0, 0, 2]]] * 2, requires_grad=True)
    function = torch.compile(torch.vmap(torch.export.load("program.pt2").module()), fullgraph=True)
    values = function(a[None])
    print(torch.autograd.grad(values, a, torch.ones_like(values))[0][0].diagonal().tolist())
    print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""


@slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_operator(strict, tmp_path):
    program = torch.export.export(Calling(dynops.svd), (matrices(2),), strict=strict)
    assert torch.ops.dynops.svd.default in {node.target for node in program.graph.nodes}
    torch.export.save(program, tmp_path / "program.pt2")
    loading = """
        import torch, dynops.nn
        print(torch.export.load("program.pt2").module()(torch.eye(3).repeat(2, 1, 1)).S.sum())
    """
    assert python(loading, cwd=tmp_path).stdout == "tensor(6.)\n"


@slow
@pytest.mark.skipif(torch.__version__ < "2.7", reason="it compiles no exported module under vmap")
def test_two_processes_share_a_program_and_pytorchs_cache(tmp_path):
    program = torch.export.export(Calling(dynops.svdvals), (matrices(2),), strict=False)
    torch.export.save(program, tmp_path / "program.pt2")
    # The second setting spares each process its trials of the C++ compiler.
    settings = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "TORCHINDUCTOR_VEC_ISA_OK": 1}
    for hits in range(2):
        done = python(TRAINING, cwd=tmp_path, **settings)
        assert done.stdout == f"[1.0, -1.0, 1.0]\n{hits}\n"
