import sys

# `-m` puts the working folder first, where a program called copy.py would stand in for Python's module.
if not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))

from lpel.cli.main import main

raise SystemExit(main())
