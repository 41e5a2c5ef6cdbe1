// Reads {"arguments": ...} from standard input, and writes one JSON object to standard output.
// What it logs shows in `greenroom run`.
package main

import (
	"encoding/json"
	"log"
	"os"
)

type Input struct {
	Arguments struct {
		Lines []struct {
			UnitCents int64 `json:"unit_cents"`
			Quantity  int64 `json:"quantity"`
		} `json:"lines"`
		DiscountPercent int64 `json:"discount_percent"`
	} `json:"arguments"`
}

func main() {
	var input Input
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		log.Fatal(err)
	}

	var subtotal int64
	for _, line := range input.Arguments.Lines {
		subtotal += line.UnitCents * line.Quantity
	}
	discount := (subtotal*input.Arguments.DiscountPercent + 50) / 100 // Half a cent rounds up.

	answer := map[string]int64{"discount_cents": discount, "total_cents": subtotal - discount}
	if err := json.NewEncoder(os.Stdout).Encode(answer); err != nil {
		log.Fatal(err)
	}
}
