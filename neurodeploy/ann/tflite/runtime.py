"""LiteRT's interpreter. As a script, it runs the model on its standard input once."""

import json
import sys
from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np
from ai_edge_litert.interpreter import Interpreter

Run = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def start(content: bytes, shapes: Sequence[Sequence[int]], threads: int | None = None) -> Run:
    """A function from arrays of `shapes`, in the file's own types, to the file's outputs."""
    interpreter, lock = Interpreter(model_content=content, num_threads=threads), Lock()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    for each, shape in zip(inputs, shapes, strict=True):
        if list(each["shape"]) != list(shape):
            interpreter.resize_tensor_input(each["index"], shape)
    interpreter.allocate_tensors()

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with lock:
            for each, array in zip(inputs, arrays, strict=True):
                interpreter.set_tensor(each["index"], np.asarray(array, each["dtype"], order="C"))
            interpreter.invoke()
            return [interpreter.get_tensor(each["index"]) for each in outputs]

    return run


if __name__ == "__main__":
    sizes = json.loads(sys.argv[1])
    start(sys.stdin.buffer.read(), sizes)([np.zeros(each) for each in sizes])
