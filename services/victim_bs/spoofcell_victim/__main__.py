from spoofcell.serving.process import run_as_module
from spoofcell_victim.service import Settings, run

run_as_module(lambda: run(Settings.read(_cli_parse_args=True)))
