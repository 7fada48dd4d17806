"""Loading images, and finding the kernels in them."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from gpusched import CompileError, DeviceInfo
from gpusched.backend import Image

from ._calls import OUT_OF_MEMORY, STICKY_CODES, CudaError, check, query_all, translate

LOG_BYTES = 1 << 16

Jit = driver.CUjit_option
Function = driver.CUfunction_attribute


def load(image: Image) -> tuple[Any, str]:
    info, errors = bytearray(LOG_BYTES), bytearray(LOG_BYTES)
    options: dict[Any, Any] = {
        Jit.CU_JIT_INFO_LOG_BUFFER: info,
        Jit.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: LOG_BYTES,
        Jit.CU_JIT_ERROR_LOG_BUFFER: errors,
        Jit.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: LOG_BYTES,
        Jit.CU_JIT_LOG_VERBOSE: 1,
    }
    if image.jit.optimization_level is not None:
        options[Jit.CU_JIT_OPTIMIZATION_LEVEL] = image.jit.optimization_level
    if image.jit.max_registers is not None:
        options[Jit.CU_JIT_MAX_REGISTERS] = image.jit.max_registers
    if image.jit.target is not None:
        options[Jit.CU_JIT_TARGET] = _jit_target(image.jit.target)

    code, module = driver.cuModuleLoadDataEx(
        image.code + b"\0", len(options), list(options), list(options.values())
    )
    texts = (buffer.partition(b"\0")[0].decode(errors="replace") for buffer in (errors, info))
    log = "\n".join(filter(None, texts))
    if code in (OUT_OF_MEMORY, *STICKY_CODES):
        raise translate(int(code))
    if code:
        cause = CudaError(int(code))
        message = f"The driver could not load the {image.format}: {cause}\n{log}"
        raise CompileError(message.rstrip(), log=log) from cause
    return module, log


def _jit_target(target: int) -> Any:
    try:
        return driver.CUjit_target(target)
    except ValueError as error:
        raise CompileError(f"CUDA knows no target sm_{target}. Leave `target` out.") from error


def find_function(module: Any, symbol: str, device: DeviceInfo) -> tuple[Any, dict[str, int]]:
    function = check(driver.cuModuleGetFunction(module, symbol.encode()))
    static = check(
        driver.cuFuncGetAttribute(Function.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
    )
    opt_ins = {
        Function.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: (
            device.max_shared_bytes_per_block_optin - static
        )
    }
    if device.attributes.get("CLUSTER_LAUNCH"):
        opt_ins[Function.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
    for attribute, value in opt_ins.items():
        check(driver.cuFuncSetAttribute(function, attribute, value))
    return function, query_all(Function, "CU_FUNC_ATTRIBUTE_", driver.cuFuncGetAttribute, function)
