"""The manual's examples run as written, and give what their comments say."""

import pytest

from tests.docs import examples


@pytest.mark.parametrize("example", examples.of_this_checkout(), ids=str)
def test_an_example_works_as_shown(server, tmp_path, example):
    example.run(server, tmp_path)
