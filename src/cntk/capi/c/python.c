/* Starts the very Python that built the library, with its packages. cffi would take the first one on the PATH. */
#include <Python.h>
#ifndef _WIN32
#include <dlfcn.h>
#endif

static PyStatus initialize(void) {
    /* The locale, the signals and the standard streams stay the program's own. */
    PyPreConfig before;
    PyPreConfig_InitPythonConfig(&before);
    before.configure_locale = 0;
    before.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&before);
    if (PyStatus_Exception(status)) return status;
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = config.configure_c_stdio = 0;
    status = PyConfig_SetBytesString(&config, &config.executable, (const char[]){EXECUTABLE, 0});
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

__attribute__((visibility("hidden"))) const char *cntk_start_python(void) {
    if (!Py_IsInitialized()) {
#ifndef _WIN32
        /* Extension modules look for Python among the global symbols, where P/Invoke and dlopen do not put it. */
        Dl_info python;
        if (dladdr((void *)Py_IsInitialized, &python)) dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL);
#endif
        PyStatus status = initialize();
        if (PyStatus_Exception(status)) return status.err_msg ? status.err_msg : "it exited";
        PyEval_SaveThread();
    }
    return NULL;
}
