"""python -m examples.nexmark QUERY FOLDER OUTPUT, for example: q5 events hot.jsonl"""

import sys

import lpel
from examples.nexmark import job

if len(sys.argv) != 4:
    sys.exit(__doc__)
print(lpel.run(*job(*sys.argv[1:])), file=sys.stderr)
