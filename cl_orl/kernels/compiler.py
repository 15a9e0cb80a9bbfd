"""From a kernel's Python to machine code for this processor, by the LLVM in llvmlite's wheel."""

import re
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from cl_orl.kernels.language import INT, LANES, Function, Value

_writing = threading.Lock()
_addresses: dict[Hashable, int] = {}


def address_of(write: Callable[..., None], *options: Hashable) -> int:
    """Compile `write(pointer, first, second, *options)` once, and give the function's address.

    In C, that function is `void f(void *pointer, int64_t first, int64_t second)`.
    """
    with _writing:
        if (key := (write, *options)) not in _addresses:
            function = Function()
            write(Value("ptr", "%pointer"), Value(INT, "%first"), Value(INT, "%second"), *options)
            _addresses[key] = _compiled(function, f"kernel{len(_addresses)}")
        return _addresses[key]


def zen_generation() -> int:
    """Which of AMD's Zen processors this is, or 0 for any other."""
    match = re.fullmatch(r"znver(\d+)", llvm.get_host_cpu_name())
    return int(match[1]) if match else 0


@cache
def _llvm() -> tuple[Any, Any]:
    """This processor as LLVM sees it, and the engine that owns all machine code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*processor, opt=2, jit=True)
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _compiled(function: Function, name: str) -> int:
    machine, engine = _llvm()
    lines = [
        *sorted(function.declarations),
        f"define void @{name}(ptr %pointer, i64 %first, i64 %second) nounwind",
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
    engine.add_module(module)
    engine.finalize_object()
    return int(engine.get_function_address(name))
