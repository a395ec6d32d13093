// Package display gives rich output. Cells see it without an import.
package display

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"os"
)

// MIMEMap holds one value for each MIME type. Bytes are sent as base64.
type MIMEMap = map[string]any

// Data is what a cell can pass to Display, or end with.
type Data struct {
	Data     MIMEMap `json:"data"`
	Metadata MIMEMap `json:"metadata,omitempty"`
}

// Publish sends data to the client. The kernel sets it.
var Publish func(Data) error

// MakeData is a value of any MIME type, with a text for clients that cannot show that type.
func MakeData(mimeType string, value any) Data {
	text := fmt.Sprint(value)
	if raw, isBytes := value.([]byte); isBytes {
		text = fmt.Sprintf("%s, %d bytes", mimeType, len(raw))
	}
	bundle := MIMEMap{"text/plain": text}
	bundle[mimeType] = value
	return Data{Data: bundle}
}

func MIME(data, metadata MIMEMap) Data { return Data{data, metadata} }
func HTML(text string) Data            { return MakeData("text/html", text) }
func JavaScript(text string) Data      { return MakeData("application/javascript", text) }
func JSON(value any) Data              { return MakeData("application/json", value) }
func Latex(text string) Data           { return MakeData("text/latex", "$"+text+"$") }
func Markdown(text string) Data        { return MakeData("text/markdown", text) }
func Math(text string) Data            { return MakeData("text/latex", "$$"+text+"$$") }
func SVG(text string) Data             { return MakeData("image/svg+xml", text) }
func JPEG(raw []byte) Data             { return MakeData("image/jpeg", raw) }
func PDF(raw []byte) Data              { return MakeData("application/pdf", raw) }
func PNG(raw []byte) Data              { return MakeData("image/png", raw) }

// Image is a picture as a PNG. It panics if the picture cannot be encoded.
func Image(picture image.Image) Data {
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		panic(err)
	}
	return PNG(encoded.Bytes())
}

// File is the contents of a file. It panics if the file cannot be read.
func File(mimeType, path string) Data {
	raw, err := os.ReadFile(path)
	if err != nil {
		panic(err)
	}
	switch mimeType {
	case "image/png", "image/jpeg", "image/gif", "application/pdf":
		return MakeData(mimeType, raw)
	}
	return MakeData(mimeType, string(raw))
}
