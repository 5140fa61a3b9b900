from tests.support.stages import stand_in_stages  # noqa: F401
