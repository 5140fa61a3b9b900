"""What holds for PostgreSQL and MySQL alike, here with the `pair` of PostgreSQL."""

import pytest

from tests.stages.any_database import *  # noqa: F403

pytestmark = pytest.mark.server("postgres")
