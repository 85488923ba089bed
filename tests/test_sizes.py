import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainmend.sizes import GIB, MIB, TIB, format_size, parse_size, size_argument


@pytest.mark.parametrize(
    ("text", "size"),
    [("16GB", 16 * GIB), ("1.5 GiB", 1536 * MIB), ("512m", 512 * MIB), ("4096", 4096), ("7 bytes", 7)],
)
def test_sizes_are_binary_however_they_are_spelled(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "1,5GB", "16 GB free", "1e9", "nan"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


@pytest.mark.parametrize(("size", "text"), [(0, "0 B"), (512 * MIB, "512 MiB"), (15.78 * GIB, "15.78 GiB")])
def test_sizes_are_written_for_a_sentence(size, text):
    assert format_size(size) == text


@settings(derandomize=True, database=None)
@given(st.integers(1, 10 * TIB))
def test_an_argument_is_never_less_than_its_size_nor_much_more(size):
    assert size <= parse_size(size_argument(size)) <= size * 1.011 + MIB
