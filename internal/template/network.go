package template

import (
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/apparentlymart/go-cidr/cidr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

func newNetworkFunctions() functionTable {
	subnetsSpec := newSpec(cty.List(cty.String), bindNetworkArg(allocateSubnets), cty.String)
	subnetsSpec.VarParam = &function.Parameter{Name: "newbits", Type: cty.Number}
	return functionTable{
		"cidrcontains": newFunction(cty.Bool, bindNetworkArg(hasAddressRange), cty.String, cty.String),
		"cidrhost":     newFunction(cty.String, bindNetworkArg(computeHostAddress), cty.String, cty.Number),
		"cidrnetmask":  newFunction(cty.String, bindNetworkArg(computeNetmask), cty.String),
		"cidrsubnet":   newFunction(cty.String, bindNetworkArg(computeSubnet), cty.String, cty.Number, cty.Number),
		"cidrsubnets":  function.New(subnetsSpec),
	}
}

// Terraform parses 010.0.0.0 as decimal, but Go rejects leading zeros.
var leadingZerosPattern = regexp.MustCompile(`\b0+(\d)`)

func parseNetwork(text string) (*net.IPNet, error) {
	_, network, err := net.ParseCIDR(leadingZerosPattern.ReplaceAllString(text, "$1"))
	return network, err
}

// bindNetworkArg parses the first argument as a CIDR block, and passes it to impl with the remaining args.
func bindNetworkArg(impl func(network *net.IPNet, args []cty.Value) (cty.Value, error)) implementation {
	return func(args []cty.Value) (cty.Value, error) {
		network, err := parseNetwork(args[0].AsString())
		if err != nil {
			return cty.NilVal, err
		}
		return impl(network, args[1:])
	}
}

func convertToBigInt(value cty.Value) (*big.Int, error) {
	if !value.AsBigFloat().IsInt() {
		return nil, errors.New("expected an integer")
	}
	number, _ := value.AsBigFloat().Int(nil)
	return number, nil
}

// extendPrefixLength returns the prefix length of network plus newBits.
func extendPrefixLength(network *net.IPNet, newBits cty.Value) (int, error) {
	length, maxLength := network.Mask.Size()
	bitCount, err := convertToBigInt(newBits)
	if err != nil || bitCount.Sign() < 0 || bitCount.Cmp(big.NewInt(int64(maxLength-length))) > 0 {
		return 0, fmt.Errorf("%s can be extended by at most %d bits", network, maxLength-length)
	}
	return length + int(bitCount.Int64()), nil
}

func hasAddressRange(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	text := args[0].AsString()
	if address, err := netip.ParseAddr(text); err == nil {
		text = fmt.Sprintf("%s/%d", text, address.BitLen())
	}
	subnet, err := parseNetwork(text)
	if err != nil {
		return cty.NilVal, err
	}
	if strings.Contains(network.String(), ":") != strings.Contains(subnet.String(), ":") {
		return cty.NilVal, errors.New("the arguments must both be IPv4 or both be IPv6")
	}
	first, last := cidr.AddressRange(subnet)
	return cty.BoolVal(network.Contains(first) && network.Contains(last)), nil
}

func computeHostAddress(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	number, err := convertToBigInt(args[0])
	if err != nil {
		return cty.NilVal, err
	}
	host, err := cidr.HostBig(network, number)
	return cty.StringVal(host.String()), err
}

func computeNetmask(network *net.IPNet, _ []cty.Value) (cty.Value, error) {
	if network.IP.To4() == nil {
		return cty.NilVal, errors.New("IPv6 networks have no netmask")
	}
	return cty.StringVal(net.IP(network.Mask).String()), nil
}

func computeSubnet(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	length, lengthErr := extendPrefixLength(network, args[0])
	number, numberErr := convertToBigInt(args[1])
	if err := errors.Join(lengthErr, numberErr); err != nil {
		return cty.NilVal, err
	}
	baseLength, _ := network.Mask.Size()
	subnet, err := cidr.SubnetBig(network, length-baseLength, number)
	if err != nil {
		return cty.NilVal, err
	}
	return cty.StringVal(subnet.String()), nil
}

func allocateSubnets(network *net.IPNet, args []cty.Value) (cty.Value, error) {
	if len(args) == 0 {
		return cty.ListValEmpty(cty.String), nil
	}
	baseLength, _ := network.Mask.Size()
	var subnets []cty.Value
	var subnet *net.IPNet
	for i, arg := range args {
		length, err := extendPrefixLength(network, arg)
		if err != nil {
			return cty.NilVal, err
		}
		if length == baseLength {
			return cty.NilVal, errors.New("each subnet must extend the prefix by at least one bit")
		}
		hasOverflowed := false
		if i == 0 {
			subnet, err = cidr.Subnet(network, length-baseLength, 0)
		} else {
			subnet, hasOverflowed = cidr.NextSubnet(subnet, length)
		}
		if err != nil || hasOverflowed || !network.Contains(subnet.IP) {
			return cty.NilVal, fmt.Errorf("%s has no free address range for a /%d subnet", network, length)
		}
		subnets = append(subnets, cty.StringVal(subnet.String()))
	}
	return cty.ListVal(subnets), nil
}
