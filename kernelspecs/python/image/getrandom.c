/*
 * An OpenSSL provider whose generator has no state: each request is a getrandom system call.
 *
 * OpenSSL's own generators keep their state in the process's memory. Two copies of a process that
 * are restored from one checkpoint would therefore make the same keys, tokens and TLS secrets.
 * getrandom.cnf selects this one for every program. See provider-rand(7).
 */

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/random.h>

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>

#define FUNCTION(id, function) {id, (void (*)(void))(function)}
#define STRENGTH_BITS 256
#define MAX_REQUEST_BYTES (1 << 20)

/* OpenSSL takes a null context for a failure. */
static char context;

static void *new_context(void) { return &context; }

/* There is nothing to instantiate, lock or free. */
static int succeed(void) { return 1; }

static int generate(void *unused, unsigned char *out, size_t size) {
    while (size > 0) {
        ssize_t got = getrandom(out, size, 0);
        if (got < 0 && errno != EINTR) return 0;
        if (got > 0) out += got, size -= got;
    }
    return 1;
}

/* OSSL_PARAM_set_* would tie this to one libcrypto, and Python's cryptography has its own. */
static int set_integer(OSSL_PARAM *parameter, uint32_t value) {
    if (parameter->data_size == sizeof(uint32_t)) *(uint32_t *)parameter->data = value;
    else if (parameter->data_size == sizeof(uint64_t)) *(uint64_t *)parameter->data = value;
    else return 0;
    parameter->return_size = parameter->data_size;
    return 1;
}

static int get_parameters(void *unused, OSSL_PARAM *each) {
    int ok = 1;
    for (; each && each->key; each++) {
        if (!strcmp(each->key, OSSL_RAND_PARAM_STATE)) ok &= set_integer(each, EVP_RAND_STATE_READY);
        if (!strcmp(each->key, OSSL_RAND_PARAM_STRENGTH)) ok &= set_integer(each, STRENGTH_BITS);
        if (!strcmp(each->key, OSSL_RAND_PARAM_MAX_REQUEST)) ok &= set_integer(each, MAX_REQUEST_BYTES);
    }
    return ok;
}

static const OSSL_PARAM *no_parameters(void) {
    static const OSSL_PARAM none[] = {OSSL_PARAM_END};
    return none;
}

static const OSSL_DISPATCH generator[] = {
    FUNCTION(OSSL_FUNC_RAND_NEWCTX, new_context),
    FUNCTION(OSSL_FUNC_RAND_FREECTX, succeed),
    FUNCTION(OSSL_FUNC_RAND_INSTANTIATE, succeed),
    FUNCTION(OSSL_FUNC_RAND_UNINSTANTIATE, succeed),
    FUNCTION(OSSL_FUNC_RAND_GENERATE, generate),
    FUNCTION(OSSL_FUNC_RAND_ENABLE_LOCKING, succeed),
    FUNCTION(OSSL_FUNC_RAND_GET_CTX_PARAMS, get_parameters),
    FUNCTION(OSSL_FUNC_RAND_SETTABLE_CTX_PARAMS, no_parameters),
    {0, NULL},
};

static const OSSL_ALGORITHM *query_operation(void *unused, int operation, int *no_cache) {
    static const OSSL_ALGORITHM algorithms[] = {{"GETRANDOM", "provider=getrandom", generator}, {NULL}};
    *no_cache = 0;
    return operation == OSSL_OP_RAND ? algorithms : NULL;
}

int OSSL_provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in, const OSSL_DISPATCH **out,
                       void **provider) {
    static const OSSL_DISPATCH functions[] = {
        FUNCTION(OSSL_FUNC_PROVIDER_QUERY_OPERATION, query_operation),
        {0, NULL},
    };
    *out = functions;
    *provider = &context;
    return 1;
}
