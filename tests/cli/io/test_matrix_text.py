import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dynops.cli.io.matrix_text import parse_matrix

CLEAN = [[1.5, -2], [3000, 0.25]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3000,0.25",
        "\ufeff1.5, -2\r\n3e3, .25\r\n",
        "1.5 -2\r3.0D+03\t 0.25\r",
        "1,5;-2\n3.000;0,25\n",
        "1,5\t\u22122\n3\u00a0000,0\t0,25\n",
        "1,5 -2\n3000 0,25\n",
        '"1.5","-2"\n"3,000","0.25"\n',
        '"1,5",-2\n3000,"0,25"\n',
        "sep=;\n1.5;-2\n3'000;0.25\n",
        "Run 3; final\n\nleft,right\n1.5,-2\n,\n3000,0.25\n\n",
        "Covariance of run 3\n1.5 -2\n3000 0.25\n",
        "# 2 2\n1.5|-2\n3000|0.25\n",
        ",0,1\n0,1.5,-2\n1,3000,0.25\n",
        '"","V1","V2"\n"1",1.5,-2\n"2",3000,0.25\n',
        "name,a,b\nx,1.5,-2\ny,3000,0.25\n",
        ",,,\n,1.5,-2,\n,3000,0.25,\n",
        "\uff11.5,-2\n3000,0.25\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_ways_to_write_one_matrix(text, encoding):
    assert parse_matrix(text.encode(encoding)).tolist() == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_encodings_without_a_mark(encoding):
    assert parse_matrix("Größe;Maß\n1,5;-2\n3000;0,25".encode(encoding)).tolist() == CLEAN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no numbers"),
        ("\0\1\2", "neither text"),
        ("1,x\n3,4", "line 1, column 2: 'x' is not"),
        ("x,2\n3,4", "line 1, column 1: 'x' is not"),
        (",2\n3,4", "line 1, column 1: the empty cell"),
        ("1,2\n3", "line 1 has 2 cells, but line 2 has 1"),
        ("1\n3,4", "line 1 has 1 cells"),
        ("1,2\nN/A,N/A", "line 2 has missing values"),
        ("#DIV/0!,2\n3,4", "'#DIV/0!' is not"),
        ("1,234;2\n3;4", "--decimal"),
        ("1.234;2\n3;4", "--decimal"),
        ("1.5;2\n3;4,5", "'4,5' is not"),
        ("1,2\n3,2\u00b2", "line 2, column 2"),
        ("a,b,c\n1,2,\n3,4,", "column 3 is empty"),
        ("1e999,2\n3,4", "too large"),
        ("a,1,2\nb,3,4\nTotal,4,6", "line 3 holds totals"),
    ],
)
def test_refusals_name_the_place(text, words):
    with pytest.raises(ValueError, match=words):
        parse_matrix(text.encode())


def test_notes_beside_and_below_are_skipped_aloud():
    with pytest.warns(UserWarning, match="(line 3|column 3) holds no numbers") as caught:
        assert parse_matrix(b"1.5,-2,ok\n3000,0.25,ok\nSource: ours").tolist() == CLEAN
    assert len(caught) == 2


def test_options_settle_doubts():
    assert parse_matrix(b"1,234;2", ",").tolist() == [[1.234, 2]]
    assert parse_matrix(b"1,234;2", ".").tolist() == [[1234, 2]]
    with pytest.warns(UserWarning, match="--skip-rows 1"):
        assert parse_matrix(b"0,1\n1.5,2").shape == (2, 2)
    assert parse_matrix(b"0,1\n1.5,2", skip_rows=1).shape == (1, 2)


@given(
    arrays(st.sampled_from(["f8", "c16"]), array_shapes(min_dims=2, max_dims=2)),
    st.sampled_from(" ,;\t"),
)
def test_whatever_numpy_saves_comes_back(matrix, separator):
    np.savetxt(file := io.BytesIO(), matrix, delimiter=separator)
    np.testing.assert_array_equal(parse_matrix(file.getvalue()), matrix)
