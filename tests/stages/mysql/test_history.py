"""What a run leaves on record, here with the `pair` of MySQL."""

import pytest

from tests.stages.any_history import *  # noqa: F403

pytestmark = pytest.mark.server("mysql")
