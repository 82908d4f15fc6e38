import pytest

from tests.folders import contents
from tests.tiny_models import FAMILIES, model_folder, save_model


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_model_is_the_same_every_time_it_is_made(family, tmp_path):
    save_model(family, 0, tmp_path)
    assert contents(tmp_path) == contents(model_folder(family))
