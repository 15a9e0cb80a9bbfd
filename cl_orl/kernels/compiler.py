"""From a kernel's Python to machine code for this processor, by the LLVM in llvmlite's wheel."""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from cl_orl.kernels.language import INT, LANES, Function, Value

_writing = threading.Lock()
_engines: dict[Hashable, Any] = {}
"""Each owns the machine code of one function."""


def address_of(write: Callable[..., None], *options: Hashable) -> int:
    """Compile `write(pointer, first, second, *options)` once, and give the function's address.

    In C, that function is `void f(void *pointer, int64_t first, int64_t second)`.
    """
    with _writing:
        if (key := (write, *options)) not in _engines:
            function = Function()
            write(Value("ptr", "%pointer"), Value(INT, "%first"), Value(INT, "%second"), *options)
            _engines[key] = _compiled(function)
        return int(_engines[key].get_function_address("kernel"))


@cache
def _processor() -> dict[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}


def _compiled(function: Function) -> Any:
    processor = _processor()
    machine = llvm.Target.from_default_triple().create_target_machine(**processor, opt=2, jit=True)
    lines = [
        *sorted(function.declarations),
        "define void @kernel(ptr %pointer, i64 %first, i64 %second) nounwind",
        f'"min-legal-vector-width"="{32 * LANES}" "probe-stack"="inline-asm" {{',
        *function.variables,
        *function.body,
        "ret void }",
    ]
    module = llvm.parse_assembly("\n".join(lines))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are already unrolled and in vectors, so a few quick passes do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
