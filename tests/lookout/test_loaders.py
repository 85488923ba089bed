"""The lookout's account of data loading. The checks are in the modules that are named here."""

import pytest
from lookout.loading_runner import assert_passes, checks_in


@pytest.mark.parametrize("framework", ["torch", "paddle"])
@pytest.mark.parametrize("check", checks_in("loading_checks"))
def test_loaders(framework, check):
    assert_passes(check, "loading_checks", framework)


@pytest.mark.parametrize("check", checks_in("loading_torch_checks"))
def test_pytorchs_loaders(check):
    assert_passes(check, "loading_torch_checks", "torch")


@pytest.mark.parametrize("check", checks_in("loading_paddle_checks"))
def test_paddles_loaders(check):
    assert_passes(check, "loading_paddle_checks", "paddle")


@pytest.mark.parametrize("check", checks_in("loading_cuda_checks"))
def test_loaders_with_cuda(check):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    assert_passes(check, "loading_cuda_checks", "torch")
