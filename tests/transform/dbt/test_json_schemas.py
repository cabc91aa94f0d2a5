import json

import pytest

from project.transform.dbt import json_schemas


@pytest.mark.slow
def test_a_kept_schema_is_dbts_own_and_a_stale_or_torn_one_is_not_used(tmp_path, monkeypatch):
    from dbt.artifacts.resources import ModelConfig
    from dbt_common.dataclass_schema import ValidationError, dbtClassMixin

    monkeypatch.setenv("DBT_ENGINE_TARGET_PATH", str(tmp_path))
    own, wanted = vars(dbtClassMixin)["json_schema"], ModelConfig.json_schema()

    def in_a_new_process():
        monkeypatch.setattr(dbtClassMixin, "json_schema", own)
        json_schemas.keep_on_disk()
        return ModelConfig.json_schema()

    assert in_a_new_process() == wanted
    [file] = tmp_path.glob("json_schemas/*")
    assert in_a_new_process() == wanted
    with pytest.raises(ValidationError, match="'maybe' is not of type 'boolean'"):
        ModelConfig.validate({"enabled": "maybe"})
    [versions] = json.loads(file.read_bytes())
    for text, found in [
        (json.dumps({versions: {"title": "kept"}}), {"title": "kept"}),
        (json.dumps({"another dbt": {"title": "kept"}}), wanted),
        ('{"', wanted),
    ]:
        file.write_text(text)
        assert in_a_new_process() == found
