import pytest

import packgrad as pg


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, *args, name="log.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pg.data.read_table(folder / name, *args, **options)

    return read
