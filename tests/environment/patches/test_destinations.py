import subprocess
import sys

import pytest
from support.loads import Shop, batch


@pytest.mark.slow
def test_a_run_that_reads_no_database_does_not_import_sqlalchemy(tmp_path):
    shop = Shop(tmp_path, "{type: ducklake}", kinds="merge")
    shop.offer(batch(1))
    code = "import sys, project; project.Project.load().run(); print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=shop.root).strip() == b"False"
