"""Imports torch once, then runs each requested program in a fork with the probes attached.

Starting Python and torch afresh takes seconds, and most tests are not about the start.
"""

import atexit
import faulthandler
import gc
import importlib
import json
import os
import sys
import traceback

import torch._dynamo  # noqa: F401

from gpuwhy.format.settings import RECORD_VARIABLE
from gpuwhy.probes import commands, startup
from gpuwhy.probes.runtime import journal

TIME_LIMIT_SECONDS = 150
# The usual torch.cuda.is_available() starts the driver, after which a program's own forks cannot use the GPU.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def run_program(request):
    os.chdir(request["directory"])
    os.environ.update(request["environment"])
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    atexit._clear()
    faulthandler.dump_traceback_later(TIME_LIMIT_SECONDS, exit=True)  # A hang fails its test, and shows where.
    if request["environment"]:
        journal.move_to(os.environ[RECORD_VARIABLE])
        startup.start()
    status, script = 0, request["script"]
    main = type(sys)("__main__")
    server, sys.modules["__main__"] = sys.modules["__main__"], main  # noqa: F841  Its globals must stay alive.
    try:
        with open(script) as file:
            exec(compile(file.read(), script, "exec"), vars(main))
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException as error:
        status, sys.last_value = 1, error.with_traceback(error.__traceback__.tb_next)
        traceback.print_exception(error)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


for name in (*commands.CHECKS["run"], *commands.CHECKS["record"]):  # Importing them patches nothing.
    importlib.import_module(f"gpuwhy.probes.checks.{name}.check")
gc.freeze()
for line in sys.stdin:
    pid = os.fork()
    if pid == 0:
        run_program(json.loads(line))
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
