// gpusched_driver._native: the pump, as Python sees it.
#include <Python.h>
#include <unistd.h>

#include <stdexcept>
#include <string_view>

#include "pump.hpp"

namespace {

using namespace gpusched;

constexpr Duration kClosingPatience = 1s;

// Thrown once a Python error is set. `guarded` turns it back into a null result.
struct PythonError {};

template <class Body>
PyObject* guarded(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_OSError, error.what());
    return nullptr;
  }
}

template <class T>
T* checked(T* result) {
  if (!result) throw PythonError{};
  return result;
}

using Owned = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Owned own(PyObject* object) { return {checked(object), Py_DecRef}; }

std::uint64_t to_integer(PyObject* object) {
  auto value = PyLong_AsUnsignedLong(object);
  if (value == static_cast<unsigned long>(-1) && PyErr_Occurred()) throw PythonError{};
  return value;
}

Handle to_handle(PyObject* object) { return reinterpret_cast<Handle>(to_integer(object)); }

Duration to_duration(PyObject* object) {
  double seconds = PyFloat_AsDouble(object);
  if (seconds == -1 && PyErr_Occurred()) throw PythonError{};
  return Duration(static_cast<Duration::rep>(seconds * 1e9));
}

double to_seconds(Time time) { return std::chrono::duration<double>(time.time_since_epoch()).count(); }

std::string_view to_bytes(PyObject* object) {
  char* data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(object, &data, &size) < 0) throw PythonError{};
  return {data, static_cast<std::size_t>(size)};
}

// Calls `assign(items[i], sequence[i])`, reusing whatever `items` has already allocated.
// The result keeps the sequence's items alive.
template <class T, class Assign>
Owned fill(std::vector<T>& items, PyObject* sequence, Assign assign) {
  Owned fast = own(PySequence_Fast(sequence, "expected a sequence"));
  items.resize(PySequence_Fast_GET_SIZE(fast.get()));
  for (std::size_t i = 0; i < items.size(); ++i)
    assign(items[i], PySequence_Fast_GET_ITEM(fast.get(), i));
  return fast;
}

template <class T>
void assign_integer(T& target, PyObject* object) {
  target = to_integer(object);
}

template <class T>
std::vector<T> to_integers(PyObject* sequence) {
  std::vector<T> items;
  fill(items, sequence, assign_integer<T>);
  return items;
}

PyObject* item(PyObject* tuple, Py_ssize_t index) { return checked(PyTuple_GetItem(tuple, index)); }

void assign_producer(Handle& stream, PyObject* pair) { stream = to_handle(item(pair, 0)); }

// Plans

SharedPlan* plan_in(PyObject* capsule) {
  return static_cast<SharedPlan*>(checked(PyCapsule_GetPointer(capsule, nullptr)));
}

PyObject* make_plan(PyObject*, PyObject* args) {
  return guarded([&] {
    auto plan = std::make_shared<Plan>();
    auto& [grid, block, shared_bytes] = plan->geometry;
    PyObject *function, *kernel, *offsets, *attributes;
    if (!PyArg_ParseTuple(args, "OO(III)(III)IOO|pp", &function, &kernel, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2, &shared_bytes, &offsets, &attributes,
                          &plan->prints, &plan->launches_kernels))
      throw PythonError{};
    plan->function = to_handle(function);
    plan->kernel = to_integer(kernel);
    plan->offsets = to_integers<std::size_t>(offsets);
    plan->attributes = to_bytes(attributes);
    return PyCapsule_New(new SharedPlan(plan), nullptr,
                         [](PyObject* capsule) { delete plan_in(capsule); });
  });
}

void assign_command(CommandView& command, PyObject* tuple) {
  command = {static_cast<Opcode>(to_integer(item(tuple, 0))), nullptr, {}, {}};
  if (command.opcode == kLaunch) {
    command.plan = plan_in(item(item(tuple, 1), 0));  // the backend's Plan starts with ours
    command.arguments = to_bytes(item(tuple, 2));
  } else if (command.opcode == kGraph) {
    command.extent.source = to_integer(item(tuple, 1));
  } else if (command.opcode == kCopyRows) {
    auto at = [&](int index) { return static_cast<Address>(to_integer(item(tuple, index))); };
    command.extent = {at(1), at(2), at(3), unsigned(at(4)), unsigned(at(5)), unsigned(at(6))};
  } else {
    command.extent.destination = to_integer(item(tuple, 1));
    if (command.opcode == kCopy) command.extent.source = to_integer(item(tuple, 2));
    command.extent.nbytes = to_integer(item(tuple, PyTuple_Size(tuple) - 1));
  }
}

// The pump

struct State {
  std::shared_ptr<Pump> pump;
  std::vector<Finished> finished;
  std::unordered_map<Ticket, Interval> timed;  // until they are asked for
  JobView job;  // kept for its buffers
  pid_t process = getpid();
};

struct PumpObject {
  PyObject_HEAD
  State* state;
};

State& state_of(PyObject* self) { return *reinterpret_cast<PumpObject*>(self)->state; }
Pump& pump_of(PyObject* self) { return *state_of(self).pump; }

PyObject* pump_new(PyTypeObject* type, PyObject* args, PyObject*) {
  return guarded([&] {
    PyObject *find, *context, *sticky_codes;
    int timing, folding;
    if (!PyArg_ParseTuple(args, "OOOpp", &find, &context, &sticky_codes, &timing, &folding))
      throw PythonError{};
    Options options{{}, to_handle(context), to_integers<Result>(sticky_codes),
                    timing != 0, folding != 0};
    bool complete = options.cuda.load([&](const char* name) {
      return to_handle(own(PyObject_CallFunction(find, "s", name)).get());
    });
    if (!complete) throw std::runtime_error("the CUDA driver lacks an entry point of CUDA 12.0");

    Owned self = own(PyType_GenericAlloc(type, 0));
    reinterpret_cast<PumpObject*>(self.get())->state = new State{Pump::start(options), {}, {}, {}};
    return self.release();
  });
}

void pump_dealloc(PyObject* self) {
  State* state = reinterpret_cast<PumpObject*>(self)->state;
  // A forked child has no pump thread, and may have inherited its mutex locked.
  if (state && state->process == getpid()) {
    state->pump->stop(0s);
    delete state;
  }
  PyTypeObject* type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

PyObject* enqueue(PyObject* self, JobView job) {
  return PyLong_FromUnsignedLong(pump_of(self).submit(job));
}

PyObject* pump_submit(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  if (count != 4 && count != 6) return PyErr_Format(PyExc_TypeError, "expected 4 or 6 arguments");
  return guarded([&] {
    JobView& job = state_of(self).job;
    job.forecast = count == 6 ? to_duration(args[4]) : kUntimed;
    job.spares_events = count == 6 && args[5] == Py_True;
    job.target = to_handle(args[0]);
    Owned commands = fill(job.commands, args[1], assign_command);
    fill(job.waits, args[2], assign_integer<Ticket>);
    fill(job.producers, args[3], assign_producer);
    return PyLong_FromUnsignedLong(pump_of(self).submit(job));
  });
}

PyObject* pump_signal(PyObject* self, PyObject* args) {
  return guarded([&] {
    return enqueue(self, {kSignal, 0, to_handle(item(args, 0)), {},
                          to_integers<Ticket>(item(args, 1)), {}});
  });
}

PyObject* pump_watch(PyObject* self, PyObject* event) {
  return guarded([&] { return enqueue(self, {kWatch, 0, to_handle(event), {}, {}, {}}); });
}

PyObject* pump_watch_timed(PyObject* self, PyObject* args) {
  return guarded([&] {
    JobView job{kTimedWatch, 0, to_handle(item(args, 1)), {}, {}, {to_handle(item(args, 0))}};
    job.since = Time(to_duration(item(args, 2)));
    job.forecast = to_duration(item(args, 3));
    return enqueue(self, job);
  });
}

PyObject* pump_follow(PyObject* self, PyObject* producers) {
  return guarded([&] {
    JobView job{kFollow, 0, nullptr, {}, {}, {}};
    fill(job.producers, producers, assign_producer);
    return enqueue(self, job);
  });
}

PyObject* pump_poll(PyObject* self, PyObject*) {
  return guarded([&] {
    State& state = state_of(self);
    state.pump->poll(state.finished);
    Owned tickets = own(PyList_New(state.finished.size()));
    Py_ssize_t index = 0;
    for (auto& job : state.finished) {
      PyList_SetItem(tickets.get(), index++, checked(PyLong_FromUnsignedLong(job.ticket)));
      if (job.timed) state.timed.emplace(job.ticket, job.timed);
    }
    return tickets.release();
  });
}

PyObject* pump_times(PyObject* self, PyObject*) {
  return guarded([&] {
    Owned times = own(PyList_New(0));
    for (auto& job : state_of(self).finished) {
      if (!job.seen) continue;
      auto [start, end] = job.seen;
      Owned entry = own(Py_BuildValue("ddk", to_seconds(end), to_seconds(start), job.ticket));
      if (PyList_Append(times.get(), entry.get()) < 0) throw PythonError{};
    }
    return times.release();
  });
}

PyObject* pump_device_time(PyObject* self, PyObject* ticket) {
  return guarded([&] {
    auto found = state_of(self).timed.extract(to_integer(ticket));
    if (!found) Py_RETURN_NONE;
    auto [start, end] = found.mapped();
    return Py_BuildValue("dd", to_seconds(start), to_seconds(end) - to_seconds(start));
  });
}

PyObject* pump_failure(PyObject* self, PyObject*) {
  Failure failure = pump_of(self).failure();
  if (!failure) Py_RETURN_NONE;
  return Py_BuildValue("kiN", failure.ticket, failure.code, PyBool_FromLong(failure.fatal));
}

PyObject* pump_resume(PyObject* self, PyObject* skip) {
  return guarded([&] {
    pump_of(self).resume(to_integers<Ticket>(skip));
    Py_RETURN_NONE;
  });
}

PyObject* pump_rest(PyObject* self, PyObject*) { return PyBool_FromLong(pump_of(self).rest()); }

PyObject* pump_spin(PyObject* self, PyObject*) {
  pump_of(self).spin();
  Py_RETURN_NONE;
}

PyObject* pump_fileno(PyObject* self, PyObject*) { return PyLong_FromLong(pump_of(self).fileno()); }

PyObject* pump_close(PyObject* self, PyObject*) {
  Py_BEGIN_ALLOW_THREADS
  pump_of(self).stop(kClosingPatience);
  Py_END_ALLOW_THREADS
  Py_RETURN_NONE;
}

PyMethodDef pump_methods[] = {
    {"submit", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(pump_submit)),
     METH_FASTCALL, nullptr},
    {"signal", pump_signal, METH_VARARGS, nullptr},
    {"watch", pump_watch, METH_O, nullptr},
    {"watch_timed", pump_watch_timed, METH_VARARGS, nullptr},
    {"follow", pump_follow, METH_O, nullptr},
    {"poll", pump_poll, METH_NOARGS, nullptr},
    {"times", pump_times, METH_NOARGS, nullptr},
    {"spin", pump_spin, METH_NOARGS, nullptr},
    {"device_time", pump_device_time, METH_O, nullptr},
    {"failure", pump_failure, METH_NOARGS, nullptr},
    {"resume", pump_resume, METH_O, nullptr},
    {"rest", pump_rest, METH_NOARGS, nullptr},
    {"fileno", pump_fileno, METH_NOARGS, nullptr},
    {"close", pump_close, METH_NOARGS, nullptr},
    {},
};

PyType_Slot pump_slots[] = {
    {Py_tp_new, reinterpret_cast<void*>(pump_new)},
    {Py_tp_dealloc, reinterpret_cast<void*>(pump_dealloc)},
    {Py_tp_methods, pump_methods},
    {},
};

PyType_Spec pump_spec = {"gpusched_driver._native.Pump", sizeof(PumpObject), 0, Py_TPFLAGS_DEFAULT,
                         pump_slots};

// Takes the address of cuCtxGetCurrent. Launches ask this often, and the bindings are slow at it.
PyObject* current_context(PyObject*, PyObject* entry_point) {
  return guarded([&] {
    Handle context = nullptr;
    reinterpret_cast<Result (*)(Handle*)>(to_handle(entry_point))(&context);
    return PyLong_FromVoidPtr(context);
  });
}

// Takes the address of cuStreamIsCapturing and a stream. The bindings would give up the GIL for it.
PyObject* capture_status(PyObject*, PyObject* args) {
  return guarded([&] {
    int status = 0;
    auto ask = reinterpret_cast<Result (*)(Handle, int*)>(to_handle(item(args, 0)));
    Result code = ask(to_handle(item(args, 1)), &status);
    return Py_BuildValue("ii", code, status);
  });
}

PyMethodDef functions[] = {
    {"make_plan", make_plan, METH_VARARGS, nullptr},
    {"current_context", current_context, METH_O, nullptr},
    {"capture_status", capture_status, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_native", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return guarded([] {
    Owned module = own(PyModule_Create(&definition));
    if (PyModule_AddObjectRef(module.get(), "Pump", own(PyType_FromSpec(&pump_spec)).get()) < 0)
      throw PythonError{};
    return module.release();
  });
}
