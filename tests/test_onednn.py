"""torch's oneDNN operators are private, so a release of torch may drop or change them."""

from types import SimpleNamespace

import pytest
import torch

from rescore import InputError
from rescore.lm.neural.linear import Frozen, has_onednn, linear


def changed(product):
    return SimpleNamespace(_linear_pointwise=product, _reorder_linear_weight=lambda x, _: x)


@pytest.fixture(autouse=True)
def probed_afresh():
    has_onednn.cache_clear()
    yield
    has_onednn.cache_clear()


@pytest.mark.parametrize(
    "operators",
    [SimpleNamespace(), changed(lambda inputs: inputs), changed(lambda x, y, *_: x @ y.T)],
    ids=["missing", "other arguments", "other result"],
)
def test_products_fall_back_to_torchs_own(monkeypatch, operators):
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    numbers = torch.randn(257, 128, generator=torch.Generator().manual_seed(0))
    inputs, weight, bias = numbers[:128], numbers[128:256], numbers[256]
    assert torch.allclose(linear(inputs, weight, bias), inputs @ weight.T + bias, atol=1e-4)
    assert torch.allclose(Frozen(weight)(inputs), inputs @ weight.T, atol=1e-4)


def test_int8_is_refused_without_its_operators(monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", SimpleNamespace())
    with pytest.raises(InputError, match="--precision int8"):
        Frozen(torch.ones(4, 4), "int8")
