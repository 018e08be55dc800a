import pytest

from triad_server.errors import CatalogError
from triad_server.reasons.catalog_file import read_catalog


@pytest.mark.parametrize("part", ["a", ' "a.\\"b" ', "'a b'"])
@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}"])
def test_a_key_of_many_parts_is_refused_unparsed(tmp_path, part, form):
    (tmp_path / "c.toml").write_text("\n" + form.format(".".join([part] * 20_000)))
    with pytest.raises(CatalogError, match="line 2: a key has over 16 dotted parts"):
        read_catalog(tmp_path / "c.toml")


@pytest.mark.parametrize("opening", ["[", "{a="])
def test_deep_nesting_is_refused(tmp_path, opening):
    (tmp_path / "c.toml").write_text("x = " + opening * 20_000)
    with pytest.raises(CatalogError, match="nested too deeply"):
        read_catalog(tmp_path / "c.toml")


def test_wording_may_have_many_full_stops(tmp_path):
    text = "No U.S. file. See p. 2... " * 30
    (tmp_path / "c.toml").write_text(
        f'codes.A = "{text[:182].strip()}" # {text}\ncodes.B = "None"\n'
        'features.x = { code = "A", missing_code = "B" }'
    )
    assert read_catalog(tmp_path / "c.toml").codes["A"] == text[:182].strip()
