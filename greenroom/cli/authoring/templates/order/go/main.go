// Reads {"arguments", "reads"} from standard input, and writes {"result", "operations"}.
// What it logs shows in `greenroom dev`.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
)

type Object = map[string]any

type Input struct {
	Arguments struct {
		Sku      string
		Quantity int64
	}
	Reads struct {
		Product *struct {
			Data struct {
				PriceCents int64 `json:"price_cents"`
			}
		}
		Stock  struct{ Data struct{ Left int64 } }
		Number struct{ Next int64 }
	}
}

func order(input Input) Object {
	sku, quantity, reads := input.Arguments.Sku, input.Arguments.Quantity, input.Reads
	if reads.Product == nil {
		return Object{"result": Object{"placed": false, "reason": "no_such_product"}}
	}
	left := reads.Stock.Data.Left - quantity
	if left < 0 {
		return Object{"result": Object{"placed": false, "reason": "sold_out"}}
	}

	key := fmt.Sprintf("O-%d", reads.Number.Next)
	totalCents := reads.Product.Data.PriceCents * quantity
	data := Object{"sku": sku, "quantity": quantity, "total_cents": totalCents}
	fmt.Fprintf(os.Stderr, "%s: %d left\n", sku, left)
	return Object{
		"result": Object{"placed": true, "order": key, "total_cents": totalCents},
		"operations": []Object{
			{"op": "counter", "datastore": "orders", "counter": "orders"},
			{"op": "put", "datastore": "stock", "key": sku, "data": Object{"left": left}},
			{"op": "put", "datastore": "orders", "key": key, "data": data},
		},
	}
}

func main() {
	var input Input
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(order(input)); err != nil {
		log.Fatal(err)
	}
}
