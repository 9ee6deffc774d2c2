import contextlib
import shutil

import pytest

pytest.register_assert_rewrite("smoke.vm.guest", "smoke.vm.installation")

from smoke.vm import images  # noqa: E402
from smoke.vm.guest import Guest  # noqa: E402


@pytest.fixture(scope="session")
def new_guest(tmp_path_factory):
    """Return a context manager that boots a fresh guest, and ends it."""
    debian = images.debian()
    product = images.product(tmp_path_factory.mktemp("product"), debian / "dependencies")

    @contextlib.contextmanager
    def booted():
        guest = Guest(folder := tmp_path_factory.mktemp("guest"), debian, product)
        try:
            yield guest.boot()
        finally:
            guest.cut_power()
            for image in folder.glob("*.img"):
                image.unlink()

    yield booted
    shutil.rmtree(product.parent)


@pytest.fixture
def guest(new_guest):
    with new_guest() as booted:
        yield booted
