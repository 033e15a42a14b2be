// Runs parallel steps on torch's threads, through functions whose addresses Python has found.
#include "runtime/threads.h"
#include "bindings/python/binding.h"
#include "runtime/small_team.h"

typedef struct step {
    v4d_work *work;
    void *job;
    int workers;
} step;

/// libgomp's entry points. LLVM's and Intel's OpenMP runtimes have them too, except on Windows.
static struct {
    void (*parallel)(void (*region)(void *), void *argument, unsigned threads, unsigned flags);
    int (*get_max_threads)(void);
    int (*get_num_threads)(void);
    int (*get_thread_num)(void);
    int quota;
} openmp;

static int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain,
                                     void (*run)(int64_t begin, int64_t end, void *), void *);

v4d_parallel_for_function *v4d_borrowed_parallel_for;

static void run_share(void *argument) {
    const step *s = argument;
    const int team = openmp.get_num_threads();
    for (int worker = openmp.get_thread_num(); worker < s->workers; worker += team) {
        s->work(s->job, worker);
    }
}

static void run_range(int64_t begin, int64_t end, void *argument) {
    const step *s = argument;
    for (int64_t worker = begin; worker < end; worker++) {
        s->work(s->job, (int)worker);
    }
}

static void on_openmp(void *Py_UNUSED(context), int workers, v4d_work *work, void *job) {
    step s = {work, job, workers};
    if (!openmp.quota || openmp.get_max_threads() <= openmp.quota) {
        // Use the whole team even for fewer workers, or libgomp would end the unused threads.
        openmp.parallel(run_share, &s, 0, 0);
    } else if (!v4d_run_on_small_team(workers, work, job)) {
        run_range(0, workers, &s);
    }
}

static void on_torch_pool(void *Py_UNUSED(context), int workers, v4d_work *work, void *job) {
    step s = {work, job, workers};
    // If that fails, this thread finishes the step: a worker takes whichever tasks are left.
    if (torch_parallel_for(0, workers, 1, run_range, &s) != 0) {
        run_range(0, workers, &s);
    }
}

static PyObject *use_openmp(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "iO&O&O&O&", &openmp.quota, POINTER(openmp.parallel),
                          POINTER(openmp.get_max_threads), POINTER(openmp.get_num_threads),
                          POINTER(openmp.get_thread_num))) {
        return NULL;
    }
    v4d_borrowed_parallel_for = on_openmp;
    Py_RETURN_NONE;
}

static PyObject *use_torch_pool(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "O&", POINTER(torch_parallel_for))) {
        return NULL;
    }
    v4d_borrowed_parallel_for = on_torch_pool;
    Py_RETURN_NONE;
}

static PyObject *parallel_for_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromVoidPtr(__extension__(void *) v4d_borrowed_parallel_for);
}

static PyObject *is_forked_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(v4d_is_forked_thread());
}

PyMethodDef v4d_thread_methods[] = {
    {"is_forked_thread", is_forked_thread, METH_NOARGS, NULL},
    {"use_openmp", use_openmp, METH_VARARGS, NULL},
    {"use_torch_pool", use_torch_pool, METH_VARARGS, NULL},
    {"parallel_for_address", parallel_for_address, METH_NOARGS, NULL},
    {0},
};
