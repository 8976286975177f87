from spoofcell.serving.process import run_as_module
from spoofcell_attacker.service import run
from spoofcell_attacker.settings import Settings

run_as_module(lambda: run(Settings.read(_cli_parse_args=True)))
