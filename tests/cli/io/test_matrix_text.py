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
        "0,1\n1.5,-2.0\n3000.0,0.25\n",
        "0;1\n1,5;-2,0\n3000,0;0,25\n",
        "0 1\n1.50 -2.00\n3000.00 0.25\n",
        "0\t1\n1.5e+00\t-2.0e+00\n3.0e+03\t2.5e-01\n",
        "Run 3\n\n0,1\n1.5,-2.\n3000.,0.25\n",
        "name,0,1\nx,1.5,-2.0\ny,3000.0,0.25\n",
        ",0,1,\n,1.5,-2.0,\n,3000.0,0.25,\n",
        ",1,2\n1,1.5,-2\n2,3000,0.25\n",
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
        (",1,2\n1.5,2.0,3.0", "line 1, column 1: the empty cell"),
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,1\n1.5,2.0\n3.0,4.5", [[1.5, 2], [3, 4.5]]),
        ("0\n1.5\n2.0", [[1.5], [2]]),
        ("0,1\n7,2.0\n8,4.5", [[7, 2], [8, 4.5]]),  # a column of integers
        ("0.0,1.0\n1.5,2.0", [[0, 1], [1.5, 2]]),
        ("1,2\n1.5,2.0", [[1, 2], [1.5, 2]]),
        ("0,1\n1,0", [[0, 1], [1, 0]]),
        ("x\n0\n1.5\n2.0", [[0], [1.5], [2]]),
        ("step,loss\n0,1.5\n1,2.0", [[0, 1.5], [1, 2]]),
    ],
)
def test_pandas_header_is_known_by_whole_numbers_with_a_point(text, expected):
    assert parse_matrix(text.encode()).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1.5,2.5\n3.5,4.5",
        "0,1\n1.5,2.5\n3,4",
        "0,1\n1.5,2.0\n3.5,4",  # written both ways
        "0,1\n1.5e+20,2.5\n3.5,4.50",
        "0;1\n1,5;2.000\n3,5;4",  # two thousand
        "0\n0.5\n1",
        "0,1\n1e+20,2e-09\n1e+22,inf",
        "a,b\n0,1\n1.5,2.0\n3.0,4.5",
    ],
)
def test_without_that_sign_the_row_stays_with_a_warning(text):
    with pytest.warns(UserWarning, match="read as numbers.*--skip-rows"):
        assert len(parse_matrix(text.encode())) == 3


def test_a_column_like_pandas_index_stays_with_a_warning():
    with pytest.warns(UserWarning, match="column 1 was read as numbers.*index=False"):
        assert parse_matrix(b"0,1.5,2.0\n1,3.0,4.5").shape == (2, 3)


@given(
    arrays(st.sampled_from(["f8", "c16"]), array_shapes(min_dims=2, max_dims=2)),
    st.sampled_from(" ,;\t"),
)
def test_whatever_numpy_saves_comes_back(matrix, separator):
    np.savetxt(file := io.BytesIO(), matrix, delimiter=separator)
    np.testing.assert_array_equal(parse_matrix(file.getvalue()), matrix)
