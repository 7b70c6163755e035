"""Runs the installed command, as a user would."""

import shutil
import subprocess
import sysconfig

COMMAND = shutil.which("reconmil", path=sysconfig.get_path("scripts"))


def reconmil(*words, **options):
    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, **options)
