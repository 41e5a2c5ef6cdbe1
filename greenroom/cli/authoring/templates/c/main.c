// Reads {"arguments": ...} from standard input, and writes one JSON object to standard output.
// What it writes to stderr shows in `greenroom run`.

#include <stdio.h>

#include "json.h"

int main(void) {
    char *input = NULL;
    size_t capacity = 0;
    if (getdelim(&input, &capacity, '\0', stdin) < 0) return 1;
    const char *arguments = json_member(input, "arguments");

    long long subtotal = 0;
    const char *lines = json_member(arguments, "lines");
    for (const char *line = json_first(lines); line; line = json_next(line)) {
        long long unit_cents = json_integer(json_member(line, "unit_cents"), 0);
        subtotal += unit_cents * json_integer(json_member(line, "quantity"), 0);
    }
    long long percent = json_integer(json_member(arguments, "discount_percent"), 0);
    long long discount = (subtotal * percent + 50) / 100; // Half a cent rounds up.

    printf("{\"discount_cents\":%lld,\"total_cents\":%lld}\n", discount, subtotal - discount);
    return 0;
}
