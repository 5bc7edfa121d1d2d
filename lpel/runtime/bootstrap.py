"""The supervisor's script. Its arguments are the owner's process id and `sys.path`."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()
    owner, *paths = sys.argv[1:]
    del sys.argv[1:]
    if (home := os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))) not in sys.path:
        sys.path.insert(0, home)
    # The owner's folders come last, so that no file of theirs stands in for a module that the runtime needs.
    sys.path += [path for path in paths if path not in sys.path]

    from lpel.runtime.supervisor import main

    main(int(owner))
