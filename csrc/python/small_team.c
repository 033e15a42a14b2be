// Threads of our own, for when torch's team is larger than the CPU quota. A part of that team won't
// do: libgomp ends the threads that a region leaves out, and torch would start them again each
// time.
#include "python/small_team.h"

#ifndef _WIN32
#include <pthread.h>

/// One for the process. A step that finds it taken runs on its caller's thread alone.
typedef struct team {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    v4d_work *work; ///< NULL while the team is free
    void *job;
    int helpers, workers, next, running;
} team;

#define NEW_TEAM                                                                                   \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .posted = PTHREAD_COND_INITIALIZER,                                                           \
     .finished = PTHREAD_COND_INITIALIZER}

static team the = NEW_TEAM;

static void forget_helpers(void) {
    the = (team)NEW_TEAM;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    (void)pthread_atfork(NULL, NULL, forget_helpers);
}

/// With the lock held, before and after.
static void take_workers(void) {
    while (the.next < the.workers) {
        const int worker = the.next++;
        the.running++;
        pthread_mutex_unlock(&the.lock);
        the.work(the.job, worker);
        pthread_mutex_lock(&the.lock);
        the.running--;
    }
}

static void *help(void *unused) {
    pthread_mutex_lock(&the.lock);
    while (true) {
        take_workers();
        pthread_cond_signal(&the.finished);
        pthread_cond_wait(&the.posted, &the.lock);
    }
    return unused;
}

bool v4d_run_on_small_team(int workers, v4d_work *work, void *job) {
    pthread_mutex_lock(&the.lock);
    const bool is_free = !the.work;
    if (is_free) {
        pthread_t helper;
        while (the.helpers < workers - 1 && pthread_create(&helper, NULL, help, NULL) == 0) {
            pthread_detach(helper);
            the.helpers++;
        }
        the.work = work;
        the.job = job;
        the.workers = workers;
        the.next = 0;
        pthread_cond_broadcast(&the.posted);
        take_workers();
        while (the.running > 0) {
            pthread_cond_wait(&the.finished, &the.lock);
        }
        the.work = NULL;
    }
    pthread_mutex_unlock(&the.lock);
    return is_free;
}
#else
bool v4d_run_on_small_team(int workers, v4d_work *work, void *job) {
    (void)workers;
    (void)work;
    (void)job;
    return false;
}
#endif
