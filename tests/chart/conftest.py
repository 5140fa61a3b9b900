from tests.support.chart import install  # noqa: F401
