package tablecast

import (
	"math"
	"math/big"
	"strings"
)

// A Decimal is the value of a numeric(p, s) with p up to 38: an integer, times ten to the minus
// scale. Two are == only at the same scale.
type Decimal struct {
	high  int64
	low   uint64
	scale uint8
}

// NewDecimal returns unscaled times ten to the minus scale: 1999 and 2 make 19.99.
func NewDecimal(unscaled int64, scale uint8) Decimal {
	return Decimal{unscaled >> 63, uint64(unscaled), scale}
}

// ParseDecimal reads up to 38 digits, with a sign and a point if it has them, such as -19.99.
func ParseDecimal(text string) (Decimal, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	digits := strings.TrimLeft(whole, "+-0") + fraction
	var unscaled big.Int
	if len(digits) > 38 || strings.ContainsAny(fraction, "+-") {
		return Decimal{}, errNoDecimal
	} else if _, ok := unscaled.SetString(whole+fraction, 10); !ok {
		return Decimal{}, errNoDecimal
	}
	low := new(big.Int).And(&unscaled, new(big.Int).SetUint64(math.MaxUint64))
	return Decimal{unscaled.Rsh(&unscaled, 64).Int64(), low.Uint64(), uint8(len(fraction))}, nil
}

var errNoDecimal = fail(ErrInvalid, "a decimal is up to 38 digits, such as -19.99")

// Scale returns the number of digits after the point.
func (d Decimal) Scale() int { return int(d.scale) }

// Unscaled returns the number without its point, and whether that fits. With p up to 18 it always does.
func (d Decimal) Unscaled() (int64, bool) { return int64(d.low), d.high == int64(d.low)>>63 }

// UnscaledBig returns the number without its point.
func (d Decimal) UnscaledBig() *big.Int {
	unscaled := big.NewInt(d.high)
	return unscaled.Lsh(unscaled, 64).Add(unscaled, new(big.Int).SetUint64(d.low))
}

// Rat returns the exact number.
func (d Decimal) Rat() *big.Rat {
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(d.scale)), nil)
	return new(big.Rat).SetFrac(d.UnscaledBig(), divisor)
}

// Float64 returns the nearest float.
func (d Decimal) Float64() float64 {
	// Both operands are then exact, so the quotient is rounded once.
	if unscaled, fits := d.Unscaled(); fits && -1<<53 < unscaled && unscaled < 1<<53 && d.scale <= 22 {
		return float64(unscaled) / math.Pow10(int(d.scale))
	}
	nearest, _ := d.Rat().Float64()
	return nearest
}

// String returns PostgreSQL's text, with all the digits of the scale.
func (d Decimal) String() string {
	digits, negative := strings.CutPrefix(d.UnscaledBig().String(), "-")
	if d.scale > 0 {
		digits = strings.Repeat("0", max(0, d.Scale()+1-len(digits))) + digits
		digits = digits[:len(digits)-d.Scale()] + "." + digits[len(digits)-d.Scale():]
	}
	if negative {
		return "-" + digits
	}
	return digits
}

// MarshalText makes it a string in JSON, where a number could lose digits.
func (d Decimal) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is [ParseDecimal].
func (d *Decimal) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDecimal(string(text))
	return err
}
