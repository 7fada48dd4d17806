"""Launching a Triton function: choosing the code for its arguments, and compiling that code.

Triton compiles one function differently for different arguments. So a launch first reads the
`facts` of its arguments, which pick a `Specialization`. That is a module like any other, which the
loader compiles off the event loop's thread, and whose kernel meets the guard as usual.
"""
