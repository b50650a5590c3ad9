/* An exported model: the shell, with its description and its code linked in, and threads of its own.
 *
 * `exporting.py` writes `export.h` and `description.bin`.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>

#include "export.h"
#include "shell.c"

#define HIDDEN __attribute__((visibility("hidden")))

/* The assembler takes in any size of weights at once, where a C array would take minutes. */
#if defined(__APPLE__)
#define READ_ONLY ".const_data"
#elif defined(_WIN32)
#define READ_ONLY ".section .rdata"
#else
#define READ_ONLY ".section .rodata"
#endif
__asm__(READ_ONLY "\n.balign 8\ndescription_bytes:\n.incbin \"description.bin\"\n.text");
HIDDEN extern const model_plan description __asm__("description_bytes");

/* ---- The code for each target, the widest first. A process runs only one of them. */

typedef struct { program_code programs[PROGRAMS]; void (*dismiss_threads)(void), (*forget_threads)(void); } target_code;

#define ENTRIES(name, target) reknit_##name##_run_##target, reknit_##name##_fetch_##target, reknit_##name##_release_##target
#define DECLARE_PROGRAM(name, target) entry ENTRIES(name, target);
#define DECLARE(target) \
    PROGRAM_NAMES(DECLARE_PROGRAM, target) void reknit_dismiss_threads_##target(void), reknit_forget_threads_##target(void);
#define LIST_PROGRAM(name, target) {ENTRIES(name, target), NULL},
#define LIST(target) {{PROGRAM_NAMES(LIST_PROGRAM, target)}, reknit_dismiss_threads_##target, reknit_forget_threads_##target},
TARGETS(DECLARE)
static const target_code code[] = {TARGETS(LIST)};

/* The first target that this processor runs, or else NONE, and what it lacks for the last. */
static int choose_target(const char **lacking) {
    int index = 0;
#define REQUIRE(name) \
    __builtin_cpu_init(); \
    if (!*lacking && !__builtin_cpu_supports(name)) *lacking = name;
#define CONSIDER(target) \
    *lacking = NULL; \
    INSTRUCTIONS_##target(REQUIRE) \
    if (!*lacking) return index; \
    index++;
    TARGETS(CONSIDER)
    return NONE;
}

/* ---- What the generated thread pool asks of the system. One thread at a time starts workers. */

typedef struct { pthread_mutex_t mutex; pthread_cond_t opened; bool is_held; } lock;
typedef struct { pthread_t thread; void (*function)(void *); void *argument; } worker;

static const target_code *running;
static lock locks[MOST_THREADS];
static worker workers[MOST_THREADS];
static int lock_count, worker_count, handle_count;
static pthread_mutex_t handles = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *self) {
    ((worker *)self)->function(((worker *)self)->argument);
    return NULL;
}

HIDDEN int64_t reknit_spawn(void (*function)(void *), void *argument) {
    worker *next = workers + worker_count;
    *next = (worker){.function = function, .argument = argument};
    return pthread_create(&next->thread, NULL, work, next) ? -1 : worker_count++;
}

HIDDEN lock *reknit_new_lock(void) {
    locks[lock_count] = (lock){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
    return locks + lock_count++;
}

HIDDEN int32_t reknit_acquire(lock *x, int32_t waits) {
    pthread_mutex_lock(&x->mutex);
    while (x->is_held) pthread_cond_wait(&x->opened, &x->mutex);
    x->is_held = true;
    pthread_mutex_unlock(&x->mutex);
    return waits;
}

HIDDEN void reknit_release(lock *x) {
    pthread_mutex_lock(&x->mutex);
    x->is_held = false;
    pthread_cond_signal(&x->opened);
    pthread_mutex_unlock(&x->mutex);
}

HIDDEN int32_t reknit_yield(void) { return sched_yield(); }

static void forget_workers(void) {
    lock_count = worker_count = 0;
    if (running) running->forget_threads();
}

/* The workers end with the last handle, so that the library can be unloaded. */
static int close_handle(void *plan) {
    (void)plan;
    pthread_mutex_lock(&handles);
    if (!--handle_count) {
        running->dismiss_threads();
        for (int i = 0; i < worker_count; i++) pthread_join(workers[i].thread, NULL);
        forget_workers();
    }
    return pthread_mutex_unlock(&handles);
}

#ifdef _WIN32
static int32_t usable_cores(void) { return pthread_num_processors_np(); }
#else
static int32_t usable_cores(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
    return (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

static void after_fork(void) {
    handles = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    forget_workers();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }
#endif

cntk_status cntk_create(cntk_model **model) {
    NEED(model);
    *model = NULL;
    const char *lacking;
    int target = choose_target(&lacking);
    if (target == NONE) return fail(CNTK_UNSUPPORTED, "the model was exported for " NARROWEST ", but this processor lacks %s", lacking);
    TRY(open_model(&description, target, code[target].programs, close_handle, usable_cores(), model));
    pthread_mutex_lock(&handles);
    running = code + target;
    handle_count++;
    pthread_mutex_unlock(&handles);
    return CNTK_OK;
}
