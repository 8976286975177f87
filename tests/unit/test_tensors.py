import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from spoofcell.errors import SpoofcellError
from spoofcell.wire import tensors

SHAPES = arrays.array_shapes(max_dims=4, max_side=3)
FLOATS = arrays.arrays("f4", SHAPES, elements={"allow_nan": False, "allow_infinity": False})
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 2**70)
    | st.floats()
    | st.sampled_from(["FP32", "BOOL", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("binary_data_size"), inner),
    max_leaves=8,
)


@given(FLOATS, arrays.arrays("?", SHAPES), st.sets(st.sampled_from("ab")))
def test_round_trip(a, b, binary):
    fields, found = tensors.decode(
        *tensors.encode({"id": "x"}, "inputs", {"a": a, "b": b}, binary), "inputs"
    )
    assert fields["id"] == "x"
    np.testing.assert_array_equal(found["a"].astype("f4"), a)
    np.testing.assert_array_equal(found["b"], b)


def decode(**entry):
    body = json.dumps({"inputs": [{"name": "x", "shape": [2, 3], "datatype": "FP32"} | entry]})
    return tensors.decode(body.encode(), {}, "inputs")[1]["x"]


def test_nested_data_is_read_in_row_order():
    assert decode(data=[[1, 2, 3], [4, 5, 6]]).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"data": [[1, 2], [3, 4], [5, 6]]}, "shape"),
        ({"data": [1, 2, 3]}, "shape"),
        ({"data": ["1"] * 6}, "numbers"),
        ({"data": [float("nan")] * 6}, "NaN"),
        ({"shape": [2**30] * 8, "parameters": {"binary_data_size": 0}}, "bytes"),
        ({"datatype": "BYTES"}, "datatype"),
    ],
)
def test_faults_are_named(entry, cause):
    with pytest.raises(SpoofcellError, match=cause):
        decode(**entry)


@pytest.mark.soak
@given(
    st.dictionaries(st.sampled_from(["name", "shape", "datatype", "data", "parameters"]), ANYTHING),
    st.binary(max_size=24),
    st.none() | st.text(max_size=4),
)
def test_anything_is_decoded_or_refused(changes, tail, length):
    entry = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]} | changes
    header = json.dumps({"inputs": [entry]}).encode()
    try:
        _, found = tensors.decode(
            header + tail, {tensors.LENGTH_HEADER: length or str(len(header))}, "inputs"
        )
    except SpoofcellError as error:
        assert "\n" not in str(error)
    else:
        assert [list(array.shape) for array in found.values()] == [entry["shape"]]
