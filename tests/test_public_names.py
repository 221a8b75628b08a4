import pkgutil
import subprocess
import sys

import polyfuse.core
from polyfuse.core.interfaces.saving import TAGS


def test_the_cores_names_are_listed_and_load():
    assert {"Det", "FusedClassifier", "Gallery", "redundancy"} <= set(dir(polyfuse.core))
    assert [getattr(polyfuse.core, name).__name__ for name in polyfuse.core.__all__] == polyfuse.core.__all__


def test_listing_the_cores_names_loads_none_of_them():
    code = "import sys, polyfuse.core; dir(polyfuse.core); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_every_saved_tag_leads_to_a_type():
    for home in TAGS.values():
        assert isinstance(pkgutil.resolve_name(f"polyfuse.core.{home}"), type)
