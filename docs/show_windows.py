"""Show how one document of an output was divided: python docs/show_windows.py out"""

import sys

from compressor.analysis import Study, views

study = Study.load(sys.argv[1])
best = study.extremes(1)[0][0]
print(f"\n{best.name} begins so. Each window became one symbol:\n")
print(views.windows_text(study, best, length=100, colour=sys.stdout.isatty()))
print(f"\nIts {len(best.text):,} bytes are now {len(best.symbols):,} symbols:", end=" ")
print(*best.symbols[:8], "...")
print("For more, run: entropy-window inspect --input_file", sys.argv[1])
