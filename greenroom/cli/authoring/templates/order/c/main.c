// Reads {"arguments", "reads"} from standard input, and writes {"result", "operations"}.
// What it writes to stderr shows in `greenroom dev`.

#include <stdio.h>

#include "json.h"

static int refuse(const char *reason) {
    printf("{\"result\":{\"placed\":false,\"reason\":\"%s\"}}\n", reason);
    return 0;
}

int main(void) {
    char *input = NULL;
    size_t capacity = 0;
    if (getdelim(&input, &capacity, '\0', stdin) < 0) return 1;
    const char *arguments = json_member(input, "arguments");
    const char *reads = json_member(input, "reads");

    const char *sku = json_member(arguments, "sku"); // As JSON, with its quotes.
    int sku_length = json_end(sku) - sku;
    long long quantity = json_integer(json_member(arguments, "quantity"), 0);
    const char *product = json_member(json_member(reads, "product"), "data");
    const char *stock = json_member(json_member(reads, "stock"), "data");
    if (!product) return refuse("no_such_product");
    long long left = json_integer(json_member(stock, "left"), 0) - quantity;
    if (left < 0) return refuse("sold_out");

    long long number = json_integer(json_member(json_member(reads, "number"), "next"), 0);
    long long total_cents = json_integer(json_member(product, "price_cents"), 0) * quantity;
    fprintf(stderr, "%.*s: %lld left\n", sku_length - 2, sku + 1, left);
    printf("{\"result\":{\"placed\":true,\"order\":\"O-%lld\",\"total_cents\":%lld},", number,
           total_cents);
    printf("\"operations\":[{\"op\":\"counter\",\"datastore\":\"orders\",\"counter\":\"orders\"},");
    printf("{\"op\":\"put\",\"datastore\":\"stock\",\"key\":%.*s,\"data\":{\"left\":%lld}},",
           sku_length, sku, left);
    printf("{\"op\":\"put\",\"datastore\":\"orders\",\"key\":\"O-%lld\",", number);
    printf("\"data\":{\"sku\":%.*s,\"quantity\":%lld,\"total_cents\":%lld}}]}\n", sku_length, sku,
           quantity, total_cents);
    return 0;
}
