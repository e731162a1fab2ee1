"""Passes that fail on a tanh. They are functions of a module, so that a child process can import them."""

import ctypes
import os
import signal

import tvm


def _on_tanh(name, fail):
    def transform(module, _):
        if "R.tanh" in module.script():
            fail()
        return module

    return tvm.transform.Sequential([tvm.relax.transform.Normalize(), tvm.transform.module_pass(transform, 0, name)])


def raises(module):
    return _on_tanh("Raises", lambda: {}["tanh"])(module)


def segfaults(module):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # TVM's handler takes seconds to print a stack
    return _on_tanh("Segfaults", lambda: os.kill(os.getpid(), signal.SIGSEGV))(module)


def hangs(module):
    return _on_tanh("Hangs", lambda: ctypes.PyDLL(None).sleep(600))(module)
