/* An exported model: the shell, with its description and its code linked in, and threads of its own.
 *
 * `export.py` writes `export.h` and `description.bin`.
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

#define DECLARE(name) entry reknit_##name##_run, reknit_##name##_fetch, reknit_##name##_release;
#define LIST(name) {reknit_##name##_run, reknit_##name##_fetch, reknit_##name##_release, NULL},
PROGRAM_NAMES(DECLARE)
static const program_code code[] = {PROGRAM_NAMES(LIST)};

/* ---- What the generated thread pool asks of the system. One thread at a time starts workers. */

typedef struct { pthread_mutex_t mutex; pthread_cond_t opened; bool is_held; } lock;
typedef struct { pthread_t thread; void (*function)(void *); void *argument; } worker;

void reknit_dismiss_threads(void), reknit_forget_threads(void);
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
    reknit_forget_threads();
}

/* The workers end with the last handle, so that the library can be unloaded. */
static int close_handle(void *plan) {
    (void)plan;
    pthread_mutex_lock(&handles);
    if (!--handle_count) {
        reknit_dismiss_threads();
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

#define REQUIRE(name) \
    __builtin_cpu_init(); \
    if (!__builtin_cpu_supports(name)) \
        return fail(CNTK_UNSUPPORTED, "the model was exported for " TARGET ", but this processor lacks " name);

cntk_status cntk_create(cntk_model **model) {
    NEED(model);
    *model = NULL;
    INSTRUCTIONS(REQUIRE)
    TRY(open_model(&description, code, close_handle, usable_cores(), model));
    pthread_mutex_lock(&handles);
    handle_count++;
    pthread_mutex_unlock(&handles);
    return CNTK_OK;
}
