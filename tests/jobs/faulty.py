"""entropy-window with a fault: python faulty.py FAULT COUNT FOLDER ARGUMENTS...

The fault (KILL, TERM or ENOSPC) strikes at the COUNTth change to FOLDER; FSIZE limits each file to
COUNT bytes. FOLDER also behaves like a poor mount: no locks, links, append or truncate. With
LINKS=1 in the environment it has hard links, which count as changes.
"""

import errno
import os
import resource
import signal
import sys

from compressor.cli.main import main
from compressor.outputs import journal

fault, count, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
del sys.argv[1:4]
journal.CHECKPOINT_SECONDS = 0
FORBIDDEN = ["os.symlink", "os.truncate", "fcntl.flock", "fcntl.lockf"]
FORBIDDEN += [] if os.environ.get("LINKS") == "1" else ["os.link"]


def watch(event, arguments):
    global count
    if event in FORBIDDEN:
        raise OSError(errno.ENOTSUP, f"{event} is not supported")
    if event not in ("open", "os.link", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        return
    path = str(arguments[0])
    if event == "open":
        if not (path.startswith(folder) and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        if arguments[2] & (os.O_APPEND | os.O_RDWR) or os.path.exists(path):
            raise OSError(errno.ENOTSUP, "only new files can be written")
    elif path.startswith("/") and not path.startswith(folder):  # rmtree uses relative names
        return
    count -= 1
    if count == 0 and fault == "ENOSPC":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
    if count == 0 and fault in ("KILL", "TERM"):
        os.kill(os.getpid(), getattr(signal, f"SIG{fault}"))


if fault == "FSIZE":
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, count))
sys.addaudithook(watch)
main()
