#include "runtime/small_team.h"

#ifndef _WIN32
#include <pthread.h>

/// The process has one team. A parallel step that finds it busy runs on the calling thread alone.
typedef struct thread_team {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    v4d_work *work; ///< NULL while the team is free
    void *job;
    int helpers, workers, next, running;
} thread_team;

#define NEW_TEAM                                                                                   \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .posted = PTHREAD_COND_INITIALIZER,                                                           \
     .finished = PTHREAD_COND_INITIALIZER}

static thread_team team = NEW_TEAM;

void v4d_forget_small_team(void) {
    team = (thread_team)NEW_TEAM;
}

/// The caller holds the lock. It is released only while a worker runs.
static void run_pending_workers(void) {
    while (team.next < team.workers) {
        const int worker = team.next++;
        team.running++;
        pthread_mutex_unlock(&team.lock);
        team.work(team.job, worker);
        pthread_mutex_lock(&team.lock);
        team.running--;
    }
}

static void *helper_loop(void *unused) {
    pthread_mutex_lock(&team.lock);
    while (true) {
        run_pending_workers();
        pthread_cond_signal(&team.finished);
        pthread_cond_wait(&team.posted, &team.lock);
    }
    return unused;
}

bool v4d_run_on_small_team(int workers, v4d_work *work, void *job) {
    pthread_mutex_lock(&team.lock);
    const bool is_free = !team.work;
    if (is_free) {
        pthread_t helper;
        while (team.helpers < workers - 1 &&
               pthread_create(&helper, NULL, helper_loop, NULL) == 0) {
            pthread_detach(helper);
            team.helpers++;
        }
        team.work = work;
        team.job = job;
        team.workers = workers;
        team.next = 0;
        pthread_cond_broadcast(&team.posted);
        run_pending_workers();
        while (team.running > 0) {
            pthread_cond_wait(&team.finished, &team.lock);
        }
        team.work = NULL;
    }
    pthread_mutex_unlock(&team.lock);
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
