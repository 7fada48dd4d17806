"""Translate one module to C: cythonize.py MODULE.py OUTPUT.c

The first line of the module's .pxd may set directives for all its classes, as in
`# options: no_gc=True,freelist=256`. Cython's own way is a decorator on each class, which would
make the uncompiled module need Cython, or a stand-in for it.
"""

import ast
import sys
from pathlib import Path

from Cython.Compiler import ExprNodes, Main, Options

PREFIX = "# options: "

source, output = sys.argv[1:]
directives = Options.get_directive_defaults()
directives.update(annotation_typing=False, auto_pickle=False, binding=False)

# Only the .pxd may give types. Cython 3.3.0 infers them from annotations all the same, and then
# crashes in a loop over an attribute of such a variable.
ExprNodes.AnnotationNode.analyse_as_type = lambda annotation, scope: None

first_line = Path(source).with_suffix(".pxd").read_text(encoding="utf-8").partition("\n")[0]
if first_line.startswith(PREFIX):
    for option in first_line.removeprefix(PREFIX).split(","):
        name, value = option.split("=")
        directives[name] = ast.literal_eval(value)

result = Main.compile(
    source, output_file=output, language_level=3, shared_utility_qualified_name="gpusched._cython"
)
sys.exit(result.num_errors)
