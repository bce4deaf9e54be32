import pytest

import dynops
from dynops import Spec
from dynops.cli.io.case_tables import read_cases
from dynops.core.operator import Case
from dynops.runtime.registry import find_operator
from tests.kit_support import command

ROWS = [
    """one,aclnnLogdet,"((5,5,),(,),)","('float32','float32',)",,,(1,),,,((-9,9,)),,""",
    """many,aclnnLogdet,"((2,6,6,),(2,))",('float32','float32',),,,(1,),,,((-9,9,)),,""",
]
WITH_HEADER = """Cases
Testcase name;tensor_dtypes;tensor_view_shapes;input_data_ranges;remark

one;('float32','float32');((5,5),());((-9,9),);a scalar
many;('float32','float32');((2,6,6),(2,));((-9,9),);
"""
EXPECTED = [
    ("one", Case((Spec((5, 5), "f4"),), {}, {"a": (-9, 9)}), (Spec((), "f4"),)),
    ("many", Case((Spec((2, 6, 6), "f4"),), {}, {"a": (-9, 9)}), (Spec(2, "f4"),)),
]


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
        return tmp_path / "cases.csv"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["\n".join(ROWS), "\r\n\r\n".join(ROWS), " ".join(ROWS), WITH_HEADER]
)
def test_each_form_gives_the_same_cases(table, text, encoding):
    assert read_cases(table(text, encoding), find_operator("logdet").prototype) == EXPECTED


def test_rows_are_run_and_judged(table):
    assert command("verify", "logdet", "--cases", table("\n".join(ROWS)))[0] == 0
    rows = [ROWS[0].replace("(5,5,)", "(5,4,)"), ROWS[1].replace("(2,))", "(3,))"), ROWS[0]]
    code, printed = command("verify", "logdet", "--cases", table("\n".join(rows)))
    assert code == 1
    assert all(words in printed for words in ("It is refused", "The table expects", "ok  one"))


def test_attributes(table):
    row = """s,stft,((900,),),('float32',),,{'n_fft':64,'center':False}"""
    assert "n_fft=64 center=False" in command("verify", "stft", "--cases", table(row))[1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(2,6,6,)", "(open('ran','w'),)", "line 2: tensor_view_shapes: .* is not a number"),
        ("(2,6,6,)", "(2,-6,6,)", "line 2: .*negative"),
        ("(2,))", "(2,)", "line 2: "),
        ("'float32',),", "),", "line 2: it has 2 shapes, but 1 dtypes"),
        ("(1,)", "(2,)", "line 2: output_tensor_indexes"),
        ("(-9,9,)", "(9,-9,)", "line 2: .* not a range"),
    ],
)
def test_a_fault_is_reported_with_its_line_and_nothing_is_run(
    table, tmp_path, monkeypatch, old, new, words
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dynops.Error, match=words):
        read_cases(
            table(f"{ROWS[0]}\n{ROWS[1].replace(old, new)}"), find_operator("logdet").prototype
        )
    assert not (tmp_path / "ran").exists()


def test_a_table_for_another_operator_does_not_pass(table):
    code, printed = command("verify", "matmul", "--cases", table(ROWS[0]))
    assert code == 1
    assert "only for 'aclnnLogdet'" in printed
